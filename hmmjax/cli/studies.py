"""The commands for Monte Carlo studies and for power."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.commands import AsJson, SavedResult, app
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import DataOptions, ModelOptions, SearchOptions, fitted, read_params, with_option_groups
from hmmjax.cli.output import check_output, printable, report, show, show_json
from hmmjax.errors import InputError

if TYPE_CHECKING:
    from hmmjax.studies.store import Study


class Style(StrEnum):
    text = "text"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


TableStyle = Annotated[Style, typer.Option("--format", help="How to print the table.")]


def _show_study(study: "Study", style: Style, as_json: bool) -> "Study":
    if as_json:
        show_json({"summary": study.summary.to_dict("records")})
    else:
        show(study if style is Style.text else getattr(study, f"to_{style}")().rstrip("\n"))
    return study


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)):
        raise InputError(f"Write --shard like 3/10, not {text!r}.")
    return int(match[1]), int(match[2])


@app.command()
@with_display
def run(
    config: Annotated[str, typer.Argument(help="The study's TOML file, or a bundled one's name such as quickstart.")],
    out: Annotated[Path | None, typer.Option(help="A folder for the results. A run there resumes or extends.")] = None,
    replications: Annotated[int | None, typer.Option(help="In place of the config's number.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check, and estimate time and memory.")] = False,
    functions: Annotated[
        Path | None, typer.Option(help="Run this Python file, whose functions the config may then name.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to compute on.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run only part I of N, for hmmjax merge.")] = None,
    chunk: Annotated[int | None, typer.Option(min=1, help="The replications in a unit of work.")] = None,
    style: TableStyle = Style.text,
    as_json: AsJson = False,
) -> Any:
    """Run a Monte Carlo study."""
    from hmmjax.studies.config import read_config
    from hmmjax.studies.functions import read_functions

    part, settings = None if shard is None else _shard(shard), read_config(config)
    if replications is not None:
        settings["replications"] = replications
        if "replications" in str(settings.get("grid")):
            raise InputError("The config's grid sets the replications, so --replications would do nothing.")
    options: dict[str, Any] = {"functions": functions and read_functions(functions), "chunk": chunk}
    try:
        if dry_run:
            estimate = hj.estimate_study(settings, out, shard=part, **options)
            show_json(schemas.STUDY_ESTIMATE.dump(estimate)) if as_json else show(estimate)
        elif part is None:
            return _show_study(hj.run_study(settings, out, client=scheduler, **options), style, as_json)
        elif out is None:
            raise InputError("--shard needs --out, the folder to keep its replications in.")
        else:
            hj.run_shard(settings, out, *part, client=scheduler, **options)
            done = f"Shard {shard} is in {out}. When all are done, hmmjax merge makes the table."
            show_json({"shard": part[0], "shards": part[1], "out": out}) if as_json else show(done)
    except KeyboardInterrupt:
        kept = f"Finished chunks are kept in {out}, and the same command resumes."
        print(printable(f"Interrupted. {kept if out else 'With --out, a study can be resumed.'}"), file=sys.stderr)
        raise typer.Exit(130) from None
    return None


@app.command()
@with_display
def merge(
    folders: Annotated[list[Path], typer.Argument(help="The folder that the shards share, or the folder of each.")],
    out: Annotated[Path | None, typer.Option(help="The folder to merge several into.")] = None,
    style: TableStyle = Style.text,
    as_json: AsJson = False,
) -> Any:
    """Join the shards of a study, and make its table."""
    return _show_study(hj.merge_shards(folders, out), style, as_json)


@app.command()
@with_display
@with_option_groups
def power(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    hypothesis: Annotated[
        list[str] | None, typer.Option("--hypothesis", "--null", help="May be repeated. By default, one state fewer.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="The planned steps, or sequences; by default the data's.")] = None,
    target: Annotated[float, typer.Option(help="The power to find the size for.")] = 0.8,
    level: Annotated[float, typer.Option(help="The test's level.")] = 0.05,
    method: Annotated[str, typer.Option(help="A method of hmmjax test or hmmjax order, or wald.")] = "auto",
    params: Annotated[str | None, typer.Option(help="True values in place of estimates, as JSON or a file.")] = None,
    replications: Annotated[int, typer.Option(help="Data sets at each size.")] = 1000,
    max_size: Annotated[int | None, typer.Option(help="The most steps, or sequences, to try.")] = None,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Find a test's power at the fitted model, and the data that a target takes. DATA may be a saved fit."""
    from hmmjax.storage.schemas import POWER

    check_output(out, data.source, params)
    options: dict[str, Any] = {"size": size, "target": target, "level": level, "method": method, "max_size": max_size}
    options |= {"params": params and read_params(params), "starts": search.starts, "seed": search.seed}
    result = hj.power(fitted(data, model, search), hypothesis or None, replications=replications, **options)
    report(result, POWER.dump, as_json, out)
    return result
