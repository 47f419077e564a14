"""The commands for the translation model, the Pólya tree and smooth densities."""

from pathlib import Path
from typing import Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.bayes import posterior_record
from hmmjax.cli.commands import AsJson, SavedResult, app
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import DataOptions, with_option_groups
from hmmjax.cli.output import check_output, report, show, show_json
from hmmjax.errors import InputError

States = Annotated[int, typer.Option(help="The number of hidden states.")]
Seed = Annotated[int, typer.Option(help="Fixes all randomness.")]
Level = Annotated[float, typer.Option(help="The level of the intervals.")]

_NOISE_POINTS = 101


@app.command()
@with_display
@with_option_groups
def translation(
    data: DataOptions,
    states: States = 2,
    draws: Annotated[int, typer.Option(help="Bootstrap replicates.")] = 499,
    block: Annotated[int | None, typer.Option(help="The pairs in a block of the bootstrap.")] = None,
    frequency: Annotated[float | None, typer.Option(help="The contrast's highest frequency.")] = None,
    starts: Annotated[int | None, typer.Option(help="How many starts to try.")] = None,
    noise: Annotated[bool, typer.Option("--noise", help="Add the noise's density.")] = False,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Fit a chain of shifts under noise of unknown law. DATA may be a saved result."""
    import numpy as np

    from hmmjax.estimation.intervals import check_level

    check_output(out, data.source)
    check_level(level)
    if not data.is_saved_fit:
        fit = hj.fit_translation(
            data.series(), states, draws=draws, block=block, frequency=frequency, starts=starts, seed=seed
        )
    elif not isinstance(fit := hj.load(data.source), hj.TranslationFit):
        raise InputError(f"{data.source} does not hold a translation fit.")
    if out is not None:
        hj.save(fit, out)
    record = schemas.TRANSLATION_FIT.dump(fit)
    text = fit.summary(level=level)
    if noise:
        low, high = np.nanquantile(fit.data.values, [0.001, 0.999])
        grid = np.linspace(low, high - fit.shifts[0, -1], _NOISE_POINTS)
        record["noise"] = curve = {"value": grid, "density": fit.noise_density(grid)}
        text += "\n\nvalue,density\n" + "\n".join(map("{:.6g},{:.6g}".format, *curve.values(), strict=True))
    show_json(record | {"intervals": fit.confint(level=level)}) if as_json else show(text)
    return fit


@app.command("polya-tree")
@with_display
@with_option_groups
def polya_tree(
    data: DataOptions,
    states: States = 2,
    depth: Annotated[int | None, typer.Option(help="The tree has 2 ** depth leaves; 3 for two states.")] = None,
    concentration: Annotated[float, typer.Option(help="The prior's strength at the root.")] = 0.1,
    conditional: Annotated[
        bool, typer.Option("--conditional/--unconditional", help="Allow for the partition's coming from the data.")
    ] = True,
    order_by: Annotated[str | None, typer.Option(help="What orders the states; the mean leaf by default.")] = None,
    chains: Annotated[int, typer.Option(help="How many chains.")] = 4,
    draws: Annotated[int | None, typer.Option(help="Draws from each chain; 2,000 in all by default.")] = None,
    warmup: Annotated[int, typer.Option(help="Sweeps before the draws.")] = 300,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Sample a mixture of three or more measurements, given as --column a,b,c, under Pólya tree priors."""
    from hmmjax.estimation.intervals import check_level

    check_output(out, data.source)
    check_level(level)
    posterior = hj.sample_polya_tree(
        data.series(),
        states,
        depth=depth,
        concentration=concentration,
        conditional=conditional,
        order_by=order_by,
        chains=chains,
        draws=draws,
        warmup=warmup,
        seed=seed,
    )
    if out is not None:
        hj.save(posterior, out)
    show_json(posterior_record(posterior, level)) if as_json else show(posterior.summary(level=level))
    return posterior


@app.command("smooth-densities")
@with_display
@with_option_groups
def smooth_densities(
    data: DataOptions,
    posterior: Annotated[Path, typer.Option(help="A saved posterior of these data, on a partition.")],
    components: Annotated[int, typer.Option(help="The most normals in a state.")] = 8,
    prior: Annotated[list[str] | None, typer.Option(help="Of share, mean or sd. May be repeated.")] = None,
    draws: Annotated[int, typer.Option(help="How many densities to draw.")] = 256,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Draw smooth densities of a mixture's states, given its weights. hmmjax densities reads the saved result."""

    def record(found: hj.SmoothDensities) -> dict:
        table = found.quartiles.to_dict("list")
        return {"states": table, "prior": found.prior, "drift": found.drift, "converged": found.converged}

    check_output(out, data.source, posterior)
    found = hj.sample_densities(
        hj.load(posterior), data.series(), components=components, prior=prior, draws=draws, seed=seed
    )
    report(found, record, as_json, out)
    return found
