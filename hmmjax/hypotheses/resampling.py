"""P-values by the parametric bootstrap."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import rounding_grid
from hmmjax.errors import whole_number
from hmmjax.estimation.intervals import check_level
from hmmjax.hypotheses.outcome import NEGLIGIBLE, Evidence
from hmmjax.inference.simulation import replicate
from hmmjax.models.emissions import Emission
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import take
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import get_worker_count

_TEST_STREAM = 2


def _rounded(data: SequenceBatch, grids: np.ndarray, emission: Emission) -> SequenceBatch:
    """Ties invite extra states, so replicates must have them as the data do."""
    origin, step = np.moveaxis(grids, -1, 0).reshape(2, len(grids), 1, *data.values.shape[2:])
    if not step.any():
        return data
    on_grid = origin + step * np.round((data.values - origin) / np.where(step > 0, step, 1.0))
    return data._replace(values=np.where((step > 0) & emission.is_valid(on_grid), on_grid, data.values))


@dataclass(frozen=True)
class Bootstrap:
    """Besag and Clifford's sequential test: it stops once no further draws could reject at `stop_level`.

    The p-value is then the share of exceedances so far, which is valid at every level.
    """

    draws: int = 999
    seed: int = 0
    stop_level: float | None = 0.05

    def __post_init__(self) -> None:
        whole_number("draws", self.draws, 1, 10**7)
        whole_number("seed", self.seed, 0)
        if self.stop_level is not None:
            check_level(self.stop_level)

    def refer(
        self,
        evidence: Evidence,
        chosen: np.ndarray,
        statistic_of: Callable[[SequenceBatch], np.ndarray],
        null: Structure,
        thetas: np.ndarray,
        data: SequenceBatch,
    ) -> None:
        """Fill in the p-values of the `chosen` data sets, by simulation from the null's `thetas`."""
        if not len(chosen):
            return
        data = data.materialize()
        enough = self.draws + 1 if self.stop_level is None else max(10, int(self.stop_level * (self.draws + 1)))
        observed, exceedances = evidence.statistic, np.zeros(len(thetas), int)
        # Randomness is keyed by a data set's values, so its p-value does not depend on its place in a batch.
        keys = np.zeros(len(thetas), int)
        keys[chosen] = [zlib.crc32(np.nan_to_num(data.values[row, : data.lengths[row]]).tobytes()) for row in chosen]
        columns = data.values.reshape(*data.values.shape[:2], -1)
        grids = np.zeros((len(thetas), columns.shape[2], 2))
        for place in null.emission.spread_columns:
            grids[chosen, place] = np.reshape([rounding_grid(columns[row, :, place]) for row in chosen], (-1, 2))
        room = min(1024 * get_worker_count(), get_max_item_count(8 * data.values.shape[1] * data.width))
        done, active = 0, chosen
        kept: dict[int, list[np.ndarray]] = {row: [] for row in chosen}
        while done < self.draws and len(active):
            count = min(self.draws - done, room, max(2 * enough, 4 * done))
            for rows in np.array_split(active, -(-len(active) // (room // count))):
                parents = np.repeat(rows, count)
                streams = np.c_[
                    np.tile(done + np.arange(count), len(rows)), np.full(len(parents), _TEST_STREAM), keys[parents]
                ]
                drawn = replicate(null, thetas[parents], take(data, parents), streams, self.seed)
                simulated = statistic_of(_rounded(drawn, grids[parents], null.emission)).reshape(len(rows), count)
                exceeds = simulated >= observed[rows, None] - NEGLIGIBLE
                counts = exceedances[rows, None] + np.cumsum(exceeds, axis=1) - exceeds < enough
                exceedances[rows] += (exceeds & counts).sum(1)
                evidence.draws[rows] += (~np.isnan(simulated) & counts).sum(1)
                evidence.failures[rows] += (np.isnan(simulated) & counts).sum(1)
                for row, values, is_kept in zip(rows, simulated, ~np.isnan(simulated) & counts, strict=True):
                    kept[row].append(values[is_kept])
                if not done:
                    evidence.first_draw[rows] = simulated[:, 0]
            done, active = done + count, active[exceedances[active] < enough]

        found, draws = exceedances[chosen], np.where(evidence.draws[chosen] > 0, evidence.draws[chosen], np.nan)
        pvalue = np.where(found >= enough, found / draws, (found + 1) / (draws + 1))
        share = np.minimum(pvalue, draws / (draws + 1))  # A few draws that all exceed do not make p = 1 certain.
        evidence.pvalue[chosen], evidence.pvalue_error[chosen] = pvalue, np.sqrt(share * (1 - share) / draws)
        evidence.law[chosen] = "the parametric bootstrap"
        for row, parts in kept.items():
            evidence.replicates[row], evidence.limit[row] = np.concatenate(parts), None
