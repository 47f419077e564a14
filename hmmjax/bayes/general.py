"""Posteriors of the models that have no Gibbs sweeps. NUTS runs alone, from around the maximum."""

from dataclasses import dataclass, fields, replace
from itertools import permutations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc_util import build_adaptation_schedule

from hmmjax.bayes import gibbs, metric, nuts, variates
from hmmjax.bayes.blocks import Block, Scalars, total
from hmmjax.bayes.chains import Chains, Schedule, levels_at
from hmmjax.bayes.defaults import default_laws, effect_laws, symbols_by_parameter
from hmmjax.bayes.matrices import CovarianceLaw
from hmmjax.bayes.notation import Prior, laws_by_name
from hmmjax.bayes.priors import Footing, Problem, assembled, level_unit
from hmmjax.bayes.relabelling import centred
from hmmjax.bayes.run import check_has_sweeps
from hmmjax.bayes.target import Levels, Target, as_lanes
from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.estimation.coordinates import ParameterScaling, compute_scaling
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.options import FitOptions, get_base_start_count
from hmmjax.kernels.forward_backward import Trellis
from hmmjax.kernels.paths import posterior_paths
from hmmjax.kernels.rows import Rows
from hmmjax.models.emissions import Observed
from hmmjax.models.model import Model
from hmmjax.models.parameters import Params, Support, Units, balanced
from hmmjax.runtime.arrays import pad_array
from hmmjax.runtime.compilation import jit_compile

_MOST_PERMUTED = 7
_EARLY_METRICS, _EARLY_DEPTH = (15, 30, 50), 6


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GeneralTarget(Target):
    design: Any = None
    centre: Any = None
    """Of each slope's term. An intercept's block, and so its prior, holds its value there."""

    @property
    def rows(self) -> Rows:
        return super().rows._replace(design=self.design)

    @property
    def chain_blocks(self) -> dict[str, Any]:
        """There is no ladder to heat them."""
        return {}

    def params(self, levels: Levels) -> Params:
        params, layout = super().params(levels), self.structure.layout
        if "intensity" in params:
            params["intensity"] = balanced(params["intensity"].transpose(2, 0, 1)).transpose(1, 2, 0)
        if not layout.has_slopes:
            return params
        theta = layout.pack(params)
        return layout.unpack(theta - layout.by_intercept(theta * self.centre))

    def log_initial(self, levels: Levels) -> Any:
        return None

    def trellis(self, levels: Levels, log_initial: Any) -> Trellis:
        return self.structure.trellis(self.structure.layout.pack(self.params(levels)), self.rows)


def _summit(
    model: Model,
    data: SequenceBatch,
    maxima: OptimizationResult,
    units: Units,
    frame: ParameterScaling,
    effects: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The centred maximum, brought back from the bounds and from infinity, and a standard error for each entry."""
    structure, layout, (mean, sd) = model.structure, model.structure.layout, effects
    theta, standard = (centred(layout, maxima.theta, centre) for centre in (frame.centre, units.centre))
    scale = structure.scales(standard, maxima.occupancy, data.sequences, Units(units.unit, 0 * units.centre))[0]
    scale = np.nan_to_num(scale, nan=np.inf) / np.hypot(1, (units.centre - frame.centre) * units.unit)[0]
    drawn_in = mean + ((theta[0] - mean) / (1 + (scale / sd) ** 2)).clip(-3 * sd, 3 * sd)
    theta, scale = np.where(np.isnan(sd), theta[0], drawn_in), np.fmin(scale, sd / 2)
    is_unbounded = layout.having(Support.POSITIVE, Support.NON_NEGATIVE) & (frame.unit[0] > 0)
    highest = np.where(is_unbounded, layout.lowest + 50 * frame.unit[0], np.inf)
    scale *= np.where(theta > highest, highest / np.maximum(theta, 1e-300), 1.0)
    margin = np.where(layout.bounds[1] == 1, np.minimum(scale, 0.25), scale)
    return layout.inside(np.minimum(theta, highest), margin), scale


@jit_compile
def _log_prior(target: Target, thetas: Array) -> Array:
    return sum(total(target.blocks[name].log_density(level)) for name, level in levels_at(target, thetas).items())  # type: ignore[return-value]


def _best_labels(target: Target, theta: np.ndarray) -> np.ndarray:
    """The places that relabel `theta` as a prior that tells the states apart would have it. NUTS would not."""
    places = target.structure.layout.permutation(np.array(list(permutations(range(target.structure.states)))))
    copies = as_lanes([replace(target, values=np.zeros(1), first=None)], len(places))
    return places[np.nan_to_num(_log_prior(copies, theta[places].T), nan=-np.inf).argmax()]


def _scaled_blocks(target: Target, theta: np.ndarray, scale: np.ndarray) -> dict[str, Block]:
    """Each coordinate with a unit of its own, in which its variance is about one over the number of rows."""
    blocks = dict(target.blocks)
    for name, block in blocks.items():
        if isinstance(block, Scalars):
            entries = target.structure.layout.indices[name][block.free[..., 0]]
            own = np.array([level_unit(block.law, theta[entry], scale[entry]) for entry in entries])
            unit = np.ones(()) if isinstance(block.law, CovarianceLaw) else own * np.sqrt(target.lengths)
            blocks[name] = replace(block, unit=unit)
    return blocks


def general_problem(
    model: Model, data: SequenceBatch, prior: Prior, overfitted: bool, start_count: int, seed: int
) -> Problem:
    """As `priors.problem`. The starts, like the blocks, are centred."""
    if overfitted or "repulsion" in laws_by_name(prior):
        check_has_sweeps(model, "The theory of overfitted models", "Use select_states or order_test.")
    structure, layout, rules = model.structure, model.structure.layout, model.rules
    maxima = maximize_likelihood(
        model, data, FitOptions(get_base_start_count(model, data.values.shape[1]), seed, 300, 1e-3)
    )
    if not np.isfinite(maxima.log_likelihood[0]):
        raise InputError("The model cannot be fitted to these data, so there is no place to start. fit says why.")
    summary = model.emission.summarise(data, model.states)
    units = structure.units(data) or Units(np.ones((1, layout.size)), np.zeros((1, layout.size)))
    frame = compute_scaling(rules, summary, units)
    frame = frame._replace(centre=0 * units.centre) if frame.centre is None else frame
    effects = effect_laws(model, summary, units, frame.centre[0])
    theta, scale = _summit(model, data, maxima, units, frame, effects)

    defaults, known = default_laws(model, data, summary, units, effects), symbols_by_parameter(model, data.values[0])
    footing = Footing(defaults, known, theta[None], layout.unpack(scale))
    target, _, laws, is_exchangeable = assembled(model, data, prior, footing)
    if any(len(getattr(block, "concentration", ())) > 1 for block in target.blocks.values()):
        raise InputError("For this model, a prior on probabilities must be a single Dirichlet law.")
    for name in (name for name in laws if frame.centre[0, np.isin(layout.intercept_of, layout.indices[name])].any()):
        laws[name] += " at the terms' means"
    is_labelled = rules.labels_states or structure.has_known_states or isinstance(model.emission, Observed)
    may_relabel = rules.is_symmetric and not is_labelled
    if may_relabel and (target.swaps_labels or not is_exchangeable) and model.states <= _MOST_PERMUTED:
        theta, scale = np.stack([theta, scale])[:, _best_labels(target, theta)]

    blocks = _scaled_blocks(target, theta - layout.lowest, scale)
    reach = np.minimum(theta - layout.bounds[0], np.abs(layout.bounds[1] - theta)) / 2
    reach[layout.having(Support.COVARIANCE)] = 0.0  # A step might leave no covariance matrix.
    steps = (scale * np.random.default_rng(seed).normal(size=(start_count, layout.size))).clip(-reach, reach)

    design = data.design and data.design.each(lambda part: pad_array(part[0], (len(target.values), *part.shape[2:])))
    is_dense = structure.hidden == model.states and not (structure.chain.varies_by_row or is_labelled)
    parts = {each.name: getattr(target, each.name) for each in fields(target)}
    parts |= {"blocks": blocks, "swaps_labels": False, "has_zeros": target.has_zeros or not is_dense}
    general = GeneralTarget(**parts, design=design, centre=frame.centre[0])
    return Problem(general, theta + steps, laws, is_exchangeable and may_relabel)


def schedule_of(sampler: str, chains: int | None, rungs: int | None, warmup: int) -> Schedule:
    if sampler == "gibbs" or rungs not in (None, 1):
        raise InputError("This model is sampled by NUTS alone, without Gibbs sweeps or a ladder.")
    return Schedule("nuts", chains or 4, 1, warmup)


@jit_compile
def _draw(target: GeneralTarget, levels: Levels, streams: Array, number: Array) -> gibbs.Draw:
    params, trellis, rows = target.params(levels), target.trellis(levels, None), target.rows
    structure, uniform = target.structure, variates.uniform(variates.branch(streams, number), target.values.shape[:1])
    log_likelihood, path = target.filtering(
        trellis,
        lambda trace, arithmetic: posterior_paths(trellis.transition, trace.filtered, rows, uniform, arithmetic),
    )
    is_seen = structure.inputs(rows).scored(structure.emission.lags)
    if target.design is not None and target.design.kind is not None:
        is_seen |= target.design.kind > 0
    visits = ((structure.owner(path)[:, None] == jnp.arange(structure.states)[:, None]) & is_seen[:, None]).sum(0)
    return gibbs.Draw(structure.layout.pack(params), structure.chain.stationary(params), visits, log_likelihood)


class GeneralChains(Chains):
    def _scout(self) -> None:
        self._start(0)

    def _sweep(self, draws: int, every: int, target: Target | None = None) -> tuple[gibbs.Draw, np.ndarray]:
        """Only records the present draw."""
        self._clock += 1
        draw = _draw(self._cold, self._levels, self._streams, self._clock)
        return gibbs.Draw._make(np.array(part)[None] for part in draw), np.zeros(len(self._streams))

    def warm_up(self) -> None:
        """A data set's chains share a dense metric, since slopes, intercepts and shares are strongly correlated."""
        steps, chains, size = self.schedule.warmup, self.schedule.chains, nuts.coordinate_count(self._cold)
        roots = [np.eye(size) / np.sqrt(each.target.lengths) for each in self._problems]
        state = nuts.begin_adaptation(
            steps, False, np.zeros((len(self._streams), size)), np.full(len(self._streams), 0.3)
        )
        windows = build_adaptation_schedule(steps)
        ends = {end for end in _EARLY_METRICS if end < windows[-1].start} | {each.end + 1 for each in windows[:-1]}
        moves: list[tuple] = []
        for number in range(steps):
            if number in ends:
                recent = (np.split(np.array(part), len(roots), 1) for part in zip(*moves[number // 3 :], strict=True))
                roots = list(map(metric.refined, roots, *recent, strict=False))
            if number in ends or not number:
                covariance = jax.device_put(np.repeat([root @ root.T for root in roots], chains, 0))
            depth = _EARLY_DEPTH if number < _EARLY_METRICS[1] else nuts.MAX_DEPTH
            self._tuning, self._clock = nuts.Tuning(state.step_size, covariance, depth), self._clock + 1
            move = self._leap()
            moves.append(jax.device_get((move.position, move.gradient)))
            state = nuts.adapt(steps, False, number, move, state)
        self._tuning, self._clock = nuts.Tuning(state.step_size, covariance, nuts.MAX_DEPTH), self._clock + 1
