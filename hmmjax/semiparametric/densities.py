"""Each state's estimated density, with a pointwise band."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from hmmjax.bayes.posterior import Posterior
from hmmjax.errors import InputError
from hmmjax.estimation.intervals import check_level
from hmmjax.estimation.results import Fit
from hmmjax.models.emissions import Categorical, Emission, Histogram
from hmmjax.models.emissions.repeated import single
from hmmjax.models.parameters import Params
from hmmjax.models.quantities import Function
from hmmjax.runtime.devices import eager_float64
from hmmjax.semiparametric.cut import SmoothDensities

Result = Fit | Posterior | SmoothDensities

_POINTS = 100


@cache
def _log_density_on(emission: Emission, grid: tuple[float, ...]) -> Function:
    """Cached, because programs are keyed by the function."""

    def log_density(params: Params) -> Array:
        own = {each.name: params[each.name][..., None] for each in emission.parameters}
        at = jax.vmap(
            lambda y: emission.log_density(emission.coefficients(own), y)[:, 0] + emission.log_base(y), out_axes=1
        )
        return at(jnp.array(grid)[:, None])

    return log_density


def _with_band(result: Result, function: Function, level: float) -> list[np.ndarray]:
    if isinstance(result, Fit):
        estimate = result.estimate(function, level=level)
        return [estimate.value, estimate.lower, estimate.upper]
    params = result.relabelled()
    with eager_float64():
        draws = np.asarray(jax.lax.map(function, params, batch_size=64)) if callable(function) else params[function]
    return [np.median(draws, axis=0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)]


def _default_grid(result: Result) -> np.ndarray:
    values = result.data.values
    grid = np.linspace(np.nanmin(values), np.nanmax(values), _POINTS)
    return grid if result.model.emission.is_valid(grid).all() else np.unique(grid.round())


def densities(result: Result, grid: Any = None, *, level: float = 0.95) -> pd.DataFrame:
    """A row for each state and point: `value`, `density`, and the band's `lower` and `upper` ends.

    A fit gives estimates and confidence intervals, and a posterior gives medians and credible intervals. By default
    the points span the data, or are a histogram's midpoints. A histogram's band is for its bin's average density.
    """
    check_level(level)
    if not isinstance(result, Result):
        raise InputError(f"densities takes a single fit or a posterior, not a {type(result).__name__}.")
    if (family := single(result.model.emission)).is_tabulated:
        raise InputError("With formulas, lags or several columns, a state has no single density of one number.")
    if isinstance(family, Categorical) and not (isinstance(family, Histogram) and family.edges):
        raise InputError("Labels, and bins whose edges are not known, have no density. See the parameter probability.")
    if grid is not None and not ((grid := np.asarray(grid, float)).ndim == 1 and grid.size and np.isfinite(grid).all()):
        raise InputError("grid must be a list of finite numbers.")
    if isinstance(family, Histogram):
        edges = family.known_edges
        grid = (edges[1:] + edges[:-1]) / 2 if grid is None else grid
        bins, inside = np.searchsorted(edges[1:-1], grid, side="right"), (grid >= edges[0]) & (grid <= edges[-1])
        parts = [inside * (part / np.diff(edges))[..., bins] for part in _with_band(result, "probability", level)]
    else:
        grid = _default_grid(result) if grid is None else grid
        if not family.is_valid(grid).all():
            raise InputError(f"Each point of the grid must be {family.requirement}.")
        parts = list(np.exp(_with_band(result, _log_density_on(family, tuple(grid.tolist())), level)))
    *places, point = np.indices(parts[0].shape).reshape(parts[0].ndim, -1)
    head = dict(zip(("state", "measurement"), places, strict=False)) | {"value": grid[point]}
    return pd.DataFrame(
        head | {name: part.ravel() for name, part in zip(("density", "lower", "upper"), parts, strict=True)}
    )
