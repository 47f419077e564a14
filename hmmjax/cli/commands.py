"""The commands. They import the library only when they run, so that help is instant."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import (
    DataOptions,
    ModelOptions,
    SearchOptions,
    fitted,
    load_fit,
    model_and_series,
    read_params,
    with_option_groups,
)
from hmmjax.cli.output import (
    check_output,
    fit_record,
    report,
    show,
    show_json,
    show_table,
)
from hmmjax.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
SavedResult = Annotated[Path | None, typer.Option(help="Save the result to this JSON file.")]
CsvFile = Annotated[Path | None, typer.Option(help="Write the table to this CSV file.")]
Marginal = Annotated[
    str | None, typer.Option(help="Fit only the marginal mixture, with the covariance 'model' or 'hac'.")
]
Draws = Annotated[int, typer.Option(help="Bootstrap replicates.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hmmjax {hj.__version__}")
        raise typer.Exit


@app.callback()
def hmmjax(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fit, test and study hidden Markov models and mixtures."""


@app.command()
@with_display
@with_option_groups
def fit(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    interval: Annotated[str | None, typer.Option(help="wald (the default), profile or bootstrap.")] = None,
    level: Annotated[float, typer.Option(help="The confidence level.")] = 0.95,
    draws: Draws = 999,
    marginal: Marginal = None,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Fit a model by maximum likelihood, or show a saved fit."""
    check_output(out, data.source)
    result = fitted(data, model, search, marginal)
    if out is not None:
        hj.save(result, out)
    options: dict[str, Any] = {"level": level, "draws": draws, "seed": search.seed}
    if as_json:
        show_json(fit_record(result, interval, **options))
    else:
        show(result.summary(method=interval or "wald", **options))
    return result


@app.command("test")
@with_display
@with_option_groups
def likelihood_ratio(
    data: DataOptions,
    hypothesis: Annotated[
        list[str], typer.Option("--hypothesis", "--null", help="Such as 'rate[0] = 0'. May be repeated.")
    ],
    model: ModelOptions,
    search: SearchOptions,
    method: Annotated[str, typer.Option(help="auto, asymptotic or bootstrap.")] = "auto",
    wald: Annotated[bool, typer.Option("--wald", help="Use the Wald test instead.")] = False,
    draws: Draws = 999,
    marginal: Marginal = None,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Test a hypothesis by the likelihood ratio. DATA may be a saved fit."""
    check_output(out, data.source)
    if wald and method != "auto":
        raise InputError("--method applies only to the likelihood-ratio test, not to --wald.")
    full = fitted(data, model, search, marginal)
    result = (
        hj.wald_test(full, hypothesis)
        if wald
        else hj.lrt(full, hypothesis, method=method, draws=draws, seed=search.seed)
    )
    report(result, schemas.HYPOTHESIS_TEST.dump, as_json, out)
    return result


@app.command()
@with_display
@with_option_groups
def order(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    method: Annotated[str, typer.Option(help="bootstrap, chp, modified-lrt or em-test.")] = "bootstrap",
    against: Annotated[int | None, typer.Option(help="The larger number of states; one more by default.")] = None,
    draws: Draws = 999,
    penalty: Annotated[float | None, typer.Option(help="The constant C of the marginal tests.")] = None,
    components: Annotated[int | None, typer.Option(help="Those of the modified test's alternative.")] = None,
    law_at: Annotated[str, typer.Option(help="penalised or unpenalised: the fit for that test's law.")] = "penalised",
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Test --states states against more."""
    check_output(out, data.source)
    tuning: dict[str, Any] = {"penalty": penalty, "components": components, "law_at": law_at} | asdict(search)
    result = hj.order_test(*model_and_series(data, model), method=method, against=against, draws=draws, **tuning)
    report(result, schemas.HYPOTHESIS_TEST.dump, as_json, out)
    return result


@app.command()
@with_display
@with_option_groups
def states(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    max_states: Annotated[int, typer.Option(help="The most states to try.")] = 4,
    min_states: Annotated[int, typer.Option(help="The fewest states to try.")] = 1,
    method: Annotated[str, typer.Option(help="A method of order, or aic, bic or icl.")] = "bootstrap",
    level: Annotated[float, typer.Option(help="The level of each test.")] = 0.05,
    draws: Draws = 999,
    as_json: AsJson = False,
    out: SavedResult = None,
) -> Any:
    """Compare numbers of states by AIC, BIC, ICL and sequential tests, and recommend one."""
    check_output(out, data.source)
    if model.states is not None:
        raise InputError("Give --max-states, not --states. To test one number of states, use hmmjax order.")
    rule: dict[str, Any] = {"method": method, "level": level, "draws": draws} | asdict(search)
    problem = model_and_series(data, model, max_states)
    result = hj.select_states(*problem, max_states=max_states, min_states=min_states, **rule)
    report(result, schemas.SELECTION.dump, as_json, out)
    return result


@app.command()
@with_option_groups
def decode(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    saved: Annotated[Path | None, typer.Option("--fit", help="Decode DATA with this saved fit.")] = None,
    filtered: Annotated[
        bool, typer.Option("--filter", help="Use only the past at each step, as in a backtest.")
    ] = False,
    as_json: AsJson = False,
    out: CsvFile = None,
) -> None:
    """Print each row's state on the most probable path, and the state probabilities. DATA may be a saved fit."""
    from hmmjax.cli.tables import decoding_table

    check_output(out, data.source, saved)
    if saved is not None and (model.is_given or data.is_saved_fit):
        raise InputError("With --fit, give a data file and no model options.")
    result = fitted(data, model, search) if saved is None else load_fit(saved)
    show_table(decoding_table(result, data, filtered), as_json, out)


@app.command()
@with_display
@with_option_groups
def simulate(
    model: ModelOptions,
    saved: Annotated[Path | None, typer.Argument(metavar="[FIT]", help="A saved fit to simulate from.")] = None,
    params: Annotated[str | None, typer.Option(help="Parameters as JSON, or a file of it, in place of a fit.")] = None,
    length: Annotated[
        int | None, typer.Option(help="Steps in each sequence; by default as in the fitted data.")
    ] = None,
    sequences: Annotated[int, typer.Option(min=1, max=10**8, help="Sequences in each data set.")] = 1,
    replications: Annotated[int, typer.Option(help="Independent data sets.")] = 1,
    seed: Annotated[int, typer.Option(help="Fixes all randomness.")] = 0,
    as_json: AsJson = False,
    out: CsvFile = None,
) -> Any:
    """Draw states and observations from a saved fit, or from a model and its parameters."""
    from hmmjax.cli.tables import simulation_table

    check_output(out, saved, None if params is None or params.lstrip().startswith("{") else params)
    if length is None and (saved is None or sequences > 1):
        raise InputError("Give the --length of each sequence.")
    lengths = None if length is None else [length] * sequences
    if saved is not None and params is None and not model.is_given:
        drawn = load_fit(saved).simulate(lengths, replications=replications, seed=seed)
    elif saved is None and params is not None:
        values = read_params(params)
        first = next(iter(values.values()), None) if isinstance(values, dict) else None
        truth = model.model(states=len(first) if isinstance(first, list) else 2)
        drawn = hj.simulate(truth, values, lengths, replications=replications, seed=seed)
    else:
        raise InputError("Give either a saved fit, or --family and --params.")
    show_table(simulation_table(drawn), as_json, out)
    return drawn
