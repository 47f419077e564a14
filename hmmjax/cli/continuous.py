"""The `panel` and `geometry` commands."""

from typing import Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.commands import AsJson, Draws, SavedResult, app
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import DataOptions, ModelOptions, SearchOptions, fitted, read_params, with_option_groups
from hmmjax.cli.output import check_output, fit_record, show, show_json
from hmmjax.errors import InputError


def _listed(name: str, estimate: Any) -> list[dict[str, Any]]:
    """A row for each entry that is neither a fixed zero nor infinite."""
    import numpy as np

    return [
        {"quantity": f"{name}[{','.join(map(str, index))}]"}
        | {key: part[index] for key, part in schemas.ESTIMATE.dump(estimate).items()}
        for index in np.ndindex(estimate.value.shape)
        if np.isfinite(estimate.value[index]) and (estimate.value[index] or estimate.stderr[index])
    ]


@app.command()
@with_display
@with_option_groups
def panel(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    horizon: Annotated[
        float | None, typer.Option(help="Add transition probabilities and times in states up to here.")
    ] = None,
    at: Annotated[list[str] | None, typer.Option(help="A covariate's value, such as age=50. May be repeated.")] = None,
    prevalence: Annotated[
        str | None, typer.Option(help="Add observed and expected shares at times such as 1,2,5.")
    ] = None,
    robust: Annotated[bool, typer.Option("--robust", help="Allow for clustering by subject.")] = False,
    interval: Annotated[str, typer.Option(help="wald, profile or bootstrap.")] = "wald",
    level: Annotated[float, typer.Option(help="The confidence level.")] = 0.95,
    draws: Draws = 999,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Show a fit in continuous time with its mean sojourns and what else it implies. DATA may be a saved fit."""
    import pandas as pd

    check_output(out, data.source)
    if not all("=" in each for each in at or ()):
        raise InputError("Write --at like age=50.")
    fit = fitted(data, model, search)
    fit = hj.cluster_robust(fit) if robust else fit
    options: dict[str, Any] = {"level": level, "draws": draws, "seed": search.seed}
    where: dict[str, Any] = {
        "at": dict(each.split("=", 1) for each in at) if at else None,
        "method": interval,
    } | options
    estimates = {"sojourn": hj.sojourn_times(fit, **where)}
    if horizon is not None:
        estimates["transition"] = hj.transition_probabilities(fit, horizon, **where)
        estimates["time_in_state"] = hj.time_in_states(fit, horizon, **where)
    shares = None if prevalence is None else hj.prevalence(fit, prevalence.split(","), level=level)
    if out is not None:
        hj.save(fit, out)
    if as_json:
        record = fit_record(fit, interval, **options)
        record |= {name: schemas.ESTIMATE.dump(estimate) for name, estimate in estimates.items()}
        show_json(record | ({} if shares is None else {"prevalence": shares.to_dict("records")}))
        return fit
    show(fit.summary(method=interval, **options))
    implied = pd.DataFrame([row for name, each in estimates.items() for row in _listed(name, each)])
    for table in [implied] if shares is None else [implied, shares]:
        show("\n" + table.to_string(index=False, float_format="%.4g", na_rep=""))
    return fit


@app.command()
def geometry(
    params: Annotated[str, typer.Option(help="JSON, or a file of it, with 'initial' and 'intensity' or 'transition'.")],
    horizon: Annotated[float, typer.Option(help="How long a path is watched: a time, or a number of steps.")],
    as_json: AsJson = False,
) -> None:
    """Print a fully observed chain's dimensions and Fisher angles; or, given increments, the cumulants of their sum."""
    import numpy as np

    from hmmjax.geometry.paths import checked

    given, record = read_params(params), dict[str, Any]()
    if not isinstance(given, dict):
        raise InputError("--params must be a JSON object.")
    if given.keys() & {"drift", "sd", "jump_mean", "jump_sd"}:
        process = hj.geometry.MarkovAdditive(given)
        record |= {"cumulants": process.cumulants(horizon), "moments": process.moments(horizon)}
    else:
        kind = hj.geometry.DiscreteFamily if "transition" in given else hj.geometry.ContinuousFamily
        length: Any = int(horizon) if horizon.is_integer() else horizon
        family = kind(len(checked(given, kind.moves)["initial"]), length)
        theta = family.embed(given)
        record |= {"theta": theta, "normaliser": family.normaliser(theta), "mean": family.mean(theta)}
        record |= {"dimensions": family.dimensions(given), "angles": family.angles(given)}
    if as_json:
        show_json(record)
        return
    for name, value in record.items():
        for key, numbers in value.items() if isinstance(value, dict) else [("", value)]:
            show(f"{name}{key and ', '}{key}: {' '.join(f'{number:.6g}' for number in np.ravel(numbers))}")
