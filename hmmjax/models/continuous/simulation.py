"""Simulating subjects in continuous time on the schedule of some data. Deaths and jumps change the number of rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from hmmjax.data.series import Dataset, Design, Kind, SequenceBatch, stack
from hmmjax.errors import InputError
from hmmjax.kernels.jumps import Schedule, simulate_events
from hmmjax.kernels.tiling import get_padded_length
from hmmjax.models.continuous import records
from hmmjax.models.continuous.chain import ContinuousChain, begins, recorded_states
from hmmjax.models.continuous.model import ContinuousHMM
from hmmjax.models.emissions import Observed
from hmmjax.models.encoding import encode
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import pad_array, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.threads import map_parallel


class _Visits(NamedTuple):
    """Rows in order of subject and time, and the rows of the given data that they take after."""

    subject: np.ndarray
    time: np.ndarray
    pattern: np.ndarray
    """The row whose kind, and missing values, it copies."""
    source: np.ndarray
    """The row whose `Design.covariates` it copies."""


class _Drawn(NamedTuple):
    visits: _Visits
    values: np.ndarray
    states: np.ndarray
    design: Design


def _schedule(chain: ContinuousChain, like: SequenceBatch, recorded: np.ndarray, rng: np.random.Generator) -> _Visits:
    """The visits that subjects would have had, whatever their paths.

    Rows that moves caused are dropped. A subject whose rows ended in absorption goes on with the visits of another who
    was followed for longer, which draws the end of follow-up from its Kaplan-Meier law.
    """
    time, kind, _, covariates, _ = like.design.each(lambda part: part[0])  # type: ignore[union-attr]
    is_first, rows = begins(like)[0], np.arange(len(time))
    subject, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    lasts = np.maximum.reduceat(np.where(is_first | (kind > 0) | ~np.isnan(like.values[0]), rows, 0), firsts)
    is_caused = (
        ~is_first & (recorded >= 0) & (recorded != np.roll(recorded, 1)) if chain.at_jumps else kind == Kind.DEATH
    )
    clock, has_ended = time - time[firsts][subject], np.isin(recorded[lasts], chain.terminal)

    own = rows[rows <= lasts[subject]]
    parts = [_Visits(subject[own], time[own], own, own)]
    order = np.argsort(clock[lasts], kind="stable")
    waiting, reached = np.flatnonzero(has_ended & (lasts > firsts)), clock[lasts]
    while len(waiting := waiting[reached[waiting] < clock[lasts].max()]):
        donors = order[rng.integers(np.searchsorted(clock[lasts[order]], reached[waiting], "right"), len(order))]
        counts = lasts[donors] + 1 - firsts[donors]
        takers = np.repeat(waiting, counts)
        lent = np.arange(counts.sum()) + np.repeat(firsts[donors] + counts - counts.cumsum(), counts)
        visits = _Visits(takers, time[firsts[takers]] + clock[lent], lent, lasts[takers])
        parts.append(take(visits, clock[lent] > reached[takers]))
        reached[waiting], waiting = clock[lasts[donors]], waiting[has_ended[donors]]
    visits = _Visits(*map(np.concatenate, zip(*parts, strict=True)))
    visits = take(visits, np.argsort(visits.subject, kind="stable"))
    is_needed = (np.diff(visits.subject, prepend=-1) != 0) | (np.diff(visits.subject, append=-1) != 0)
    if covariates is not None:
        is_needed |= (covariates[visits.source] != np.roll(covariates[visits.source], -1, 0)).any(1)
    return take(visits, is_needed | ~is_caused[visits.pattern])


@partial(jit_compile, static_argnums=0)
def _ingredients(structure: Structure, key: Array, stream: Array, theta: Array) -> tuple[Array, Array, Array, Array]:
    """Keys for the chain and the emission, a seed for the schedule, and the initial law."""
    for number in stream:
        key = jax.random.fold_in(key, number)
    for_chain, for_emission, for_schedule = jax.random.split(key, 3)
    initial = structure.chain.initial(structure.layout.unpack(theta[:, None]))[:, 0]
    return for_chain, for_emission, jax.random.bits(for_schedule, (2,)), initial


_emit = jit_compile(Structure.emit, static_argnums=0)


def _draw(structure: Structure, theta: np.ndarray, like: SequenceBatch, key: Array, stream: np.ndarray) -> _Drawn:
    chain: Any = structure.chain
    states, params, given = structure.states, structure.layout.unpack(theta), like.design.each(lambda part: part[0])  # type: ignore[union-attr]
    for_chain, for_emission, seed, initial = _ingredients(structure, key, stream.astype(np.uint32), theta)
    if not np.isfinite(initial).all():
        raise InputError("The intensities have no single stationary law. Add 'initial' to the parameters.")
    recorded = recorded_states(structure, like)
    plan = _schedule(chain, like, recorded, np.random.default_rng(np.asarray(seed)))
    is_first = np.diff(plan.subject, prepend=-1) != 0
    schedule = Schedule(
        np.where(is_first, 0.0, np.diff(plan.time, prepend=0.0)),
        is_first,
        np.maximum(recorded[plan.pattern], 0) if chain.start == "conditional" else np.full(len(is_first), -1),
        np.zeros((len(is_first), 0)) if given.covariates is None else given.covariates[plan.source],
    )
    effects = params.get("intensity_coef", np.zeros((states, states, 0)))
    events = simulate_events(for_chain, initial, params["intensity"], effects, schedule)

    # Keep the visits and the recorded jumps, up to each subject's first row that shows a terminal state.
    events = take(events, ~events.is_jump | chain.at_jumps | np.isin(events.state, chain.deaths))
    copied, place = plan.pattern[events.row], np.arange(len(events.row))
    is_shown = events.is_jump | ~np.isnan(like.values[0, copied]) | (given.kind[copied] > Kind.CENSORED)
    is_shown |= (given.excluded[copied] >> events.state & 1 == 1) | np.isin(events.state, chain.deaths)
    ending = np.maximum.accumulate(np.where(is_shown & np.isin(events.state, chain.terminal), place, -1))
    events = take(events, np.r_[-1, ending[:-1]] < np.maximum.accumulate(place * is_first[events.row]))
    visits, path = take(plan, events.row), events.state.astype(int)
    visits = visits._replace(time=visits.time - events.remaining)

    drawn = _emit(
        structure, for_emission, structure.emission_params(params), pad_array(path, (get_padded_length(len(path)),))
    )
    was_caused = events.is_jump | (given.kind[visits.pattern] == Kind.DEATH)
    kind = np.where(was_caused, Kind.PLAIN, given.kind[visits.pattern])
    is_refuted = (kind == Kind.CENSORED) & (given.excluded[visits.pattern] >> path & 1 == 1)
    kind = np.select([np.isin(path, chain.deaths), is_refuted], [Kind.DEATH, Kind.KNOWN], kind).astype(np.int32)
    is_recorded = isinstance(structure.emission, Observed)
    pattern = np.where(was_caused | (kind == Kind.DEATH), 0.0, like.values[0, visits.pattern])
    values = structure.emission.missing_as_in(np.asarray(drawn)[: len(path)], pattern)
    values = np.where((kind == Kind.DEATH) & (not is_recorded), np.nan, values)
    excluded = np.select(
        [kind > Kind.CENSORED, kind == Kind.CENSORED, ~np.isnan(values)],
        [records.all_but_one(path, states), given.excluded[visits.pattern], sum(1 << s for s in chain.deaths)],
    )
    covariates = None if given.covariates is None else given.covariates[visits.source]
    return _Drawn(visits, values, path, Design(visits.time, kind, excluded.astype(np.int32), covariates))


def _draw_all(structure: Structure, thetas: np.ndarray, like: SequenceBatch, streams: np.ndarray, key: Array) -> list:
    def one(index: int) -> _Drawn:
        own = take(like, [index % len(like.values)]).trimmed()
        return _draw(structure, thetas[index % len(thetas)], own, key, streams[index])

    return map_parallel(one, range(len(streams)))


def replicate(
    structure: Structure, thetas: np.ndarray, like: SequenceBatch, streams: np.ndarray, key: Array
) -> SequenceBatch:
    drawn = _draw_all(structure, thetas, like, streams, key)
    firsts = [None if like.first is None else np.diff(each.visits.subject, prepend=-1) != 0 for each in drawn]
    return stack([each.values for each in drawn], firsts, [each.design for each in drawn])


def planned(model: ContinuousHMM, plan: Dataset) -> SequenceBatch:
    """Visits to simulate. If they hold no observation at all, every one gets an observation."""
    measured = model.measurements(plan)
    is_blank = measured.values.ndim == 1 and not records.has_any(measured)
    values, design = records.read_design(
        model, plan, np.full(len(plan.values), np.nan) if is_blank else encode(model.emission, measured)
    )
    is_recorded = isinstance(model.emission, Observed)
    if is_blank:  # A recorded state of -1 is present, but says nothing.
        is_seen = (design.kind != Kind.CENSORED) | (not is_recorded)
        values = np.where(is_seen, -1.0 if is_recorded else model.emission.placeholder, np.nan)
    return stack([values], [plan.first], [design])


def _state_labels(model: ContinuousHMM, drawn: _Drawn, shown: np.ndarray) -> np.ndarray:
    """The censoring code, or the true state where it is `shown`, of each row; None elsewhere."""
    names = model.emission.decode(drawn.states) if isinstance(model.emission, Observed) else drawn.states
    column = np.where(shown, names.astype(object), np.array(None))
    for code, members in model.censored:
        column[
            (drawn.design.kind == Kind.CENSORED) & (drawn.design.excluded == records.all_but(members, model.states))
        ] = code
    return column


def simulate_frames(
    model: ContinuousHMM, thetas: np.ndarray, plan: Dataset, count: int, key: Array
) -> Iterator[tuple[Any, np.ndarray]]:
    """Data frames with the columns of `plan`, and the true state of each row."""
    import pandas as pd  # slow to import

    table, given = (None, {}) if plan.context is None else plan.context[1:3]
    if table is None and model.intensity is not None:
        raise InputError("A saved fit does not hold its covariates' columns. Use simulate with like=, a data frame.")
    names = {"sequence": "sequence", "time": "time", "column": "observation"} | dict(given)
    subjects = np.array(plan.sequence_names or range(len(plan.lengths)))[plan.lengths > 0]
    for drawn in _draw_all(model.structure, thetas, planned(model, plan), np.arange(count)[:, None], key):
        visits, kind = drawn.visits, drawn.design.kind
        if table is not None and names["time"] in table and (visits.source != visits.pattern).any():
            raise InputError(
                f"The time {names['time']!r} is also a covariate, and like= lacks the visits that the absorbed would "
                "have had. Give a plan with every visit and no observations."
            )
        columns = {names["sequence"]: subjects[visits.subject], names["time"]: visits.time}
        if table is not None:  # A row's covariates drive the next interval.
            is_last = np.diff(visits.subject, append=-1) != 0
            rows = np.where(is_last, visits.source, np.roll(visits.source, -1) - 1)
            columns = {name: table[name].array.take(rows) for name in table} | columns
        observations = model.emission.with_labels(drawn.values)
        if isinstance(model.emission, Observed) and (is_told := np.isnan(drawn.values) & (kind > 0)).any():
            shown = (kind == Kind.CONFIRMED) | (model.known is None)
            told = np.where(is_told, _state_labels(model, drawn, shown), observations)
            observations = told
        if model.known is not None:
            columns[model.known] = _state_labels(model, drawn, np.isin(kind, (Kind.KNOWN, Kind.DEATH)))
        if (confirmed := getattr(model.emission, "confirmed", None)) is not None:
            columns[confirmed] = (kind == Kind.CONFIRMED) | (np.isnan(drawn.values) & (kind == Kind.KNOWN))
        if observations.ndim == 1:
            columns[names["column"]] = observations
        else:
            listed = given.get("column") or [f"observation_{place}" for place in range(observations.shape[1])]
            columns |= dict(zip(listed, observations.T, strict=True))
        yield pd.DataFrame(columns).infer_objects(), drawn.states
