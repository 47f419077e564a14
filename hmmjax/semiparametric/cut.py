"""`sample_densities`: smooth densities of a mixture's states, given weights that a partition has estimated.

This is a cut posterior. The partition needs no model of the densities, so the weights keep its posterior, and whatever
the normal mixtures get wrong cannot reach them. Each draw of the weights has a chain of its own, as a lane.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from hmmjax.bayes import variates
from hmmjax.bayes.notation import Prior, laws_by_name
from hmmjax.bayes.posterior import Posterior
from hmmjax.bayes.priors import problem
from hmmjax.bayes.target import as_lanes
from hmmjax.bayes.variates import Streams
from hmmjax.data.markup import as_html
from hmmjax.data.series import SequenceBatch, as_series, stack
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.description import counted
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import SCALED, safe_log
from hmmjax.kernels.rows import scan_rows
from hmmjax.models.emissions import Histogram, NormalMixture, Repeated
from hmmjax.models.encoding import encode
from hmmjax.models.model import Mixture
from hmmjax.models.parameters import Params
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64
from hmmjax.runtime.threads import map_parallel

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 100_000

_LANES, _KEPT, _HELD_SWEEPS, _MOST_DRIFT = 64, 4, 20, 4.0
_SPACINGS = (30, 60, 120, 240)


@dataclass(frozen=True, eq=False, repr=False)
class SmoothDensities:
    """Print it for a summary, and pass it to `densities` for bands."""

    model: Mixture
    data: SequenceBatch
    """All measurements, pooled."""
    draws: Params
    """`weight`, and the `share`, `mean` and `sd` of each state's components, with a leading axis of draws."""
    prior: dict[str, str]
    drift: float
    """The most that a state's quartile moved over the run, on average over chains and in standard errors."""

    @property
    def converged(self) -> bool:
        return self.drift < _MOST_DRIFT

    def relabelled(self) -> Params:
        """The draws. Their states are those of the partition's posterior."""
        return self.draws

    @property
    def quartiles(self) -> "pd.DataFrame":
        """For each state, the means over draws of its weight and its quartiles."""
        import pandas as pd

        values = {"weight": self.draws["weight"]} | self.model.emission.landmarks(self.draws)
        return pd.DataFrame({name: each.mean(0) for name, each in values.items()}).rename_axis("state")

    def _repr_html_(self) -> str:
        return as_html(str(self).partition("\n\n")[0], self.quartiles)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        return "\n".join(
            [
                f"Smooth densities of {counted(self.model.states, 'state')}, given the weights from a partition",
                self.model.emission.description,
                f"Prior: {'; '.join(f'{name} ~ {law}' for name, law in self.prior.items())}",
                f"{len(self.draws['weight']):,} draws; drift {self.drift:.1f}, {verdict}",
                "",
                self.quartiles.reset_index().to_string(index=False, float_format="{:.4g}".format),
            ]
        )


@partial(jit_compile, static_argnums=0)
def _sweeps(
    family: NormalMixture,
    blocks: dict[str, Any],
    values: Float[Array, "individuals measurements"],
    first_labels: Int[Array, "individuals lanes"],
    params: Params,
    streams: Streams,
    start: Array,
    end: Array,
) -> Params:
    """Labels and components, then the components' parameters. The first sweeps hold the labels at `first_labels`."""
    log_weight = safe_log(params["weight"])
    places = jnp.arange(len(log_weight) * family.components).reshape(-1, family.components, 1)

    def sweep(number: Array, params: Params) -> Params:
        allocating, for_share, for_mean, for_sd = variates.split(variates.branch(streams, number), 4)
        coefficients = family.coefficients(params)

        def step(sums: tuple, _: Array, row: tuple[Array, ...], __: None) -> tuple[tuple, None]:
            own, uniform, held = row
            fits = [jnp.where(y == y, family.log_density(coefficients, y), 0.0) for y in own]
            label = paths.draw(SCALED.relative(log_weight + sum(fits))[0], uniform[0])
            label = jnp.where(number < _HELD_SWEEPS, held, label)
            of_state = jax.tree.map(lambda each: paths.select(each.swapaxes(0, 1), label), coefficients)
            for y, choice in zip(own, uniform[1:], strict=True):
                is_member = (places == label * family.components + family.draw_component(of_state, y, choice)) & (
                    y == y
                )
                error = jnp.where(is_member, y - params["mean"], 0.0)
                sums = jax.tree.map(jnp.add, sums, (is_member.astype(float), error, error**2))
            return sums, None

        rows = values, variates.uniform(allocating, (len(values), 1 + values.shape[1])), first_labels
        count, errors, squares = scan_rows(step, (jnp.zeros_like(params["mean"]),) * 3, rows, None, None)[0]
        precision = params["sd"] ** -2
        mean = blocks["mean"].sample(for_mean, count * precision, (errors + count * params["mean"]) * precision)
        moved = mean - params["mean"]
        sd = blocks["sd"].sample(for_sd, count / 2, jnp.maximum(squares - moved * (2 * errors - count * moved), 0) / 2)
        levels = {"share": blocks["share"].sample(for_share, count), "mean": mean, "sd": sd}
        return params | {name: blocks[name].value(level) for name, level in levels.items()}

    return lax.fori_loop(start, end, sweep, params)


def _measurements(posterior: Posterior, data: Any, column: Any) -> np.ndarray:
    emission = posterior.model.emission if isinstance(posterior, Posterior) else None
    is_binned = isinstance(emission, Repeated) and isinstance(emission.emission, Histogram) and emission.shared
    if not (is_binned and isinstance(posterior.model, Mixture)) or posterior.overfitted:
        raise InputError(
            "sample_densities starts from sample_polya_tree, or from sample_posterior of a "
            "Mixture(Repeated(Histogram())) whose measurements share one law."
        )
    series = as_series(data, column)
    if not np.array_equal(encode(posterior.model.emission, series), posterior.data.values[0], equal_nan=True):
        raise InputError("These are not the data that the posterior was drawn from.")
    whole_number("The number of measurements", series.values.size, 1, MAX_VALUES)
    return emission.emission.read(series.flattened()).reshape(series.values.shape)  # type: ignore[attr-defined]


def _first_labels(posterior: Posterior, draws: Params, generator: np.random.Generator) -> np.ndarray:
    """From the partition's own law of the labels, so that each density belongs to its weight."""
    leaves = posterior.model.emission.unpacked(posterior.data.values[0])  # type: ignore[attr-defined]
    counts = (leaves[..., None] == np.arange(draws["probability"].shape[-1])).sum(1)
    logs = np.log(draws["weight"] + 1e-300)[..., None] + np.log(draws["probability"] + 1e-300) @ counts.T
    return (logs + generator.gumbel(size=logs.shape)).argmax(1).T.astype(np.int32)


def _drift(family: NormalMixture, before: Params, after: Params) -> float:
    old, new = (np.array(list(family.landmarks(params).values())) for params in (before, after))
    moves = new - old
    return float(np.abs(moves.mean(1) / moves.std(1, ddof=1)).max() * moves.shape[1] ** 0.5)


def sample_densities(
    posterior: Posterior,
    data: Any,
    *,
    column: Any = None,
    components: int = 8,
    prior: Prior = None,
    draws: int = _LANES * _KEPT,
    seed: int = 0,
) -> SmoothDensities:
    """For draws of a mixture's weights from a partition, draw each state's density as a mixture of normals.

    Args:
        posterior: From `sample_polya_tree`, or of a `Mixture(Repeated(Histogram()))`.
        data: The data that it was drawn from, since it keeps only their bins.
        components: The most normals in a state.
        prior: Of `share`, `mean` and `sd`, from the families that `NormalMixture` uses by default.
        draws: Rounded up to a multiple of 256. Each draw of the weights gives four.

    Raises:
        InputError: If the posterior is of another model, or of other data. A run that still drifts warns and returns.
    """
    values, family = _measurements(posterior, data, column), NormalMixture(components)
    tiles, seed = -(-whole_number("draws", draws, 1, 10**5) // (_LANES * _KEPT)), whole_number("seed", seed, 0)
    model, pooled = Mixture(family, posterior.model.states), stack([values[values == values]], [None])
    with eager_float64():
        target, _, laws, _ = problem(model, pooled, prior, False, 1, seed)
    if {*target.conjugate, *laws_by_name(prior)} != family.conjugate_laws.keys() or len(target.conjugate) < 3:
        raise InputError("The prior may give share a Dirichlet law, mean a Normal one and sd a RootInverseGamma one.")
    blocks = as_lanes([target.emission_blocks], _LANES)

    # Evenly spaced quantiles of the first weight stand for its posterior better than as many random draws.
    given = posterior.relabelled()
    ranks = ((np.arange(tiles * _LANES) + 0.5) / (tiles * _LANES) * len(given["weight"])).astype(int)
    given = take(given, np.argsort(given["weight"][:, 0])[ranks])
    flat = {
        "share": np.full(components, 1 / components),
        "mean": np.quantile(pooled.values, (np.arange(components) + 0.5) / components),
        "sd": np.full(components, np.diff(np.quantile(pooled.values, [0.1, 0.9]))[0] / 4),
    }

    def run(tile: int) -> tuple[Params, float]:
        own, streams = take(given, slice(tile, None, tiles)), variates.streams(seed, 3, [tile], _LANES)
        labels = _first_labels(posterior, own, np.random.default_rng([seed, tile]))
        params = {name: np.tile(start[:, None], (model.states, 1, _LANES)) for name, start in flat.items()}
        params["weight"], clock = own["weight"].T, 0

        def advance(sweeps: int) -> Params:
            nonlocal params, clock
            params, clock = (
                _sweeps(family, blocks, values, labels, params, streams, clock, clock + sweeps),
                clock + sweeps,
            )
            return {name: np.moveaxis(np.asarray(each), -1, 0) for name, each in params.items()}

        kept = [advance(_KEPT * _SPACINGS[0])]
        for spacing in _SPACINGS:
            before, kept = kept[-1], [advance(spacing) for _ in range(_KEPT)]
            if (drift := _drift(family, before, kept[-1])) < _MOST_DRIFT:
                break
        return concatenate(kept), drift

    parts, drifts = zip(*map_parallel(run, range(tiles)), strict=True)
    result = SmoothDensities(model, pooled, concatenate(parts), {name: laws[name] for name in flat}, max(drifts))
    if not result.converged:
        warnings.warn("The densities were still drifting at the end of the run. Try fewer components.", stacklevel=2)
    return result
