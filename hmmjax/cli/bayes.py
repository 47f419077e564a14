"""The `bayes` command."""

from typing import Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.commands import AsJson, SavedResult, app
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import DataOptions, ModelOptions, model_and_series, option, with_option_groups
from hmmjax.cli.output import check_output, show, show_json, show_table
from hmmjax.errors import InputError


def posterior_record(posterior: "hj.Posterior", level: float) -> dict[str, Any]:
    from hmmjax.models.specification import specify

    return schemas.POSTERIOR.dump(
        posterior,
        model=specify(posterior.model),
        intervals=posterior.interval(level=level),
        extra_weight=posterior.extra_weight().mean(),
    )


def _saved(data: DataOptions, has_options: bool) -> "hj.Posterior":
    if has_options:
        raise InputError("A saved posterior brings its own model and draws. Leave out those options, or give data.")
    if not isinstance(posterior := hj.load(data.source), hj.Posterior):
        raise InputError(f"{data.source} does not hold a posterior.")
    return posterior


@app.command()
@with_display
@with_option_groups
def bayes(
    data: DataOptions,
    model: ModelOptions,
    overfitted: Annotated[
        bool, typer.Option("--overfitted", help="Count the states, with --states as an upper bound.")
    ] = False,
    factors: Annotated[
        bool,
        typer.Option("--bayes-factors", help="Print the evidence for 1 to --states states; --out takes a CSV file."),
    ] = False,
    prior: Annotated[
        list[str] | None, typer.Option(help="Such as 'mean ~ Normal(0, 10)', or a preset. May be repeated.")
    ] = None,
    sampler: Annotated[str | None, option("Sampler", "auto (the default), gibbs or nuts.")] = None,
    chains: Annotated[int | None, option("Sampler", "4 by default, or 8 with a ladder.")] = None,
    draws: Annotated[int | None, option("Sampler", "Draws from each chain; 4,000 in all by default.")] = None,
    warmup: Annotated[int | None, option("Sampler", "Iterations before the draws; 300 by default.")] = None,
    rungs: Annotated[int | None, option("Sampler", "The rungs of the tempering ladder.")] = None,
    particles: Annotated[int | None, option("Sampler", "For Bayes factors; 256 by default.")] = None,
    seed: Annotated[int, option("Sampler", "Fixes all randomness; 0 by default.")] = 0,
    level: Annotated[float, typer.Option(help="The credible intervals' probability.")] = 0.95,
    check: Annotated[bool, typer.Option("--check", help="Add posterior predictive checks.")] = False,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Sample a posterior, count the states, or compute Bayes factors. DATA may be a saved posterior."""
    from hmmjax.estimation.intervals import check_level

    check_output(out, data.source)
    check_level(level)
    stated = {"sampler": sampler, "chains": chains, "draws": draws, "warmup": warmup, "rungs": rungs}
    options: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    if factors:
        if options or overfitted or check or data.is_saved_fit:
            raise InputError("--bayes-factors takes data, a model, --prior, --particles and --seed.")
        options = {} if particles is None else {"particles": particles}
        table = hj.bayes_factors(*model_and_series(data, model), prior=prior, seed=seed, **options)
        show_table(table, as_json, out) if as_json or out else show(table.to_string(index=False, float_format="%.3f"))
        return table
    if particles is not None:
        raise InputError("--particles applies only to --bayes-factors.")
    if data.is_saved_fit:
        posterior = _saved(data, bool(model.is_given or options or prior or overfitted))
    else:
        sample = hj.sample_overfitted if overfitted else hj.sample_posterior
        posterior = sample(*model_and_series(data, model, 5 if overfitted else 2), prior=prior, seed=seed, **options)
    if out is not None:
        hj.save(posterior, out)
    checks = posterior.predictive_check(seed=seed) if check else None
    if as_json:
        show_json(
            posterior_record(posterior, level) | ({} if checks is None else {"checks": checks.to_dict("records")})
        )
    else:
        show(posterior.summary(level=level))
        if checks is not None:
            show("\n" + checks.to_string(index=False, float_format="%.4g"))
    return posterior
