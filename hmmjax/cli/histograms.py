"""The commands for histogram emissions."""

from typing import Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.cli.commands import AsJson, CsvFile, app
from hmmjax.cli.display import with_display
from hmmjax.cli.inputs import DataOptions, ModelOptions, SearchOptions, fitted, model_and_series, with_option_groups
from hmmjax.cli.output import check_output, show, show_json, show_table


@app.command()
@with_display
@with_option_groups
def bins(
    data: DataOptions,
    model: ModelOptions,
    method: Annotated[str, typer.Option(help="split or bootstrap.")] = "split",
    splits: Annotated[int, typer.Option(help="How many pairs of comparisons to average.")] = 8,
    breakpoints: Annotated[bool, typer.Option("--breakpoints", help="Choose the single cuts too.")] = False,
    seed: Annotated[int, typer.Option(help="Fixes the resamples.")] = 0,
    as_json: AsJson = False,
) -> Any:
    """Print the risk of each number of bins of a histogram, and the best."""
    choice = hj.select_bins(
        *model_and_series(data, model), method=method, splits=splits, breakpoints=breakpoints, seed=seed
    )
    record = {"bins": choice.bins, "edges": choice.edges, "table": choice.table.to_dict("records")}
    show_json(record) if as_json else show(choice)
    return choice


@app.command()
@with_display
@with_option_groups
def spectral(data: DataOptions, model: ModelOptions, as_json: AsJson = False) -> Any:
    """Estimate a histogram or categorical model by the spectral method, and test its rank."""
    found = hj.spectral(*model_and_series(data, model))
    show_json(schemas.SPECTRAL_ESTIMATE.dump(found)) if as_json else show(found)
    return found


@app.command()
@with_display
@with_option_groups
def densities(
    data: DataOptions,
    model: ModelOptions,
    search: SearchOptions,
    level: Annotated[float, typer.Option(help="The level of the band.")] = 0.95,
    as_json: AsJson = False,
    out: CsvFile = None,
) -> Any:
    """Print each state's density with a pointwise band. DATA may be a saved fit or posterior."""
    check_output(out, data.source)
    result: Any = hj.load(data.source) if data.is_saved_fit and not model.is_given else fitted(data, model, search)
    table = hj.densities(result, level=level)
    show_table(table, as_json, out)
    return table
