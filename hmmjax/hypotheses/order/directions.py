"""The directions in which a model's states may differ, and the derivatives of each row's log-density along them."""

from functools import partial

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.data.series import SequenceBatch
from hmmjax.inference.tiles import over_tiles
from hmmjax.kernels.arithmetic import LOGARITHMIC, safe_log
from hmmjax.kernels.forward_backward import reader
from hmmjax.kernels.rows import Rows
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.compilation import jit_compile

_DEPENDENT = 1e-9  # relative to the length of a column


def state_entries(model: Model) -> np.ndarray:
    """The places in `theta` of the emission's parameters, with a row for each state."""
    indices = model.structure.layout.indices
    return np.hstack([indices[each.name].reshape(model.states, -1) for each in model.structure.emission.parameters])


def switching_directions(model: Model) -> np.ndarray:
    """Rows that span the differences which the constraints allow between the first two states' `state_entries`."""
    first, second = model.rules.elimination.basis[state_entries(model)[:2]]
    gaps = (first - second).T
    return gaps[orthonormal(gaps[None])[0][0].any(1)]


def orthonormal(columns: Float[np.ndarray, "datasets count rows"]) -> tuple[np.ndarray, np.ndarray]:
    """Gram and Schmidt's basis, and the combinations that make it. What adds nothing to those before it becomes zero.

    The columns must not be much shorter than one.
    """
    datasets, count, rows = columns.shape
    joint = np.concatenate([columns, np.broadcast_to(np.eye(count), (datasets, count, count))], axis=2)
    least = _DEPENDENT * np.maximum(np.linalg.norm(columns, axis=2), 1.0)
    for place in range(count):
        own, later = joint[:, place : place + 1], joint[:, place + 1 :]
        length = np.linalg.norm(own[:, 0, :rows], axis=1)
        own /= np.where(length <= least[:, place], np.inf, length)[:, None, None]
        later -= (later[..., :rows] @ own[..., :rows].mT) * own
    return joint[..., :rows], joint[..., rows:]


def less_projection(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The residuals of each data set's regression on its orthonormal `basis`."""
    return columns - columns @ basis.mT @ basis


@partial(jit_compile, static_argnums=0)
def _along(structure: Structure, points: Float[Array, "3 entries lanes"], rows: Rows) -> Float[Array, "time 2 lanes"]:
    theta, one, other = points

    def log_densities(theta: Theta) -> Array:
        trellis = structure.trellis(theta, rows)
        read, sources = reader(structure.density, trellis, rows)
        own = jax.vmap(read)(sources).log
        if structure.states == 1:
            return own[:, 0]
        return jax.vmap(LOGARITHMIC.total)(safe_log(trellis.initial) + own)

    found = jax.jvp(lambda theta: jax.jvp(log_densities, (theta,), (one,))[1], (theta,), (other,))
    return jax.numpy.stack(found, axis=1)


class RowDerivatives:
    """Those of a model with one state, or of a mixture, at a `theta` for each data set. Unscored rows give zero."""

    def __init__(self, model: Model, thetas: np.ndarray, data: SequenceBatch) -> None:
        self._model, self._thetas, self._data = model, thetas, data
        structure = model.structure
        occupancy = np.repeat(structure.observed(data)[:, None] / model.states, model.states, axis=1)
        self._scales = structure.scales(thetas, occupancy, data.sequences, structure.units(data))

    def standardised(self, directions: Float[np.ndarray, "count entries"]) -> np.ndarray:
        """For each data set, steps of about one standard error, so that nothing depends on the data's units."""
        with np.errstate(all="ignore"):
            sizes = np.where(directions != 0, np.abs(directions) / self._scales[:, None], 0.0).max(2, keepdims=True)
        return directions / np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)

    def second(self, ones: np.ndarray, others: np.ndarray) -> Float[np.ndarray, "2 datasets count time"]:
        """The derivatives along `ones`, and theirs along `others`. Both have the shape (data sets, count, entries)."""
        structure, (datasets, count, _) = self._model.structure, ones.shape
        found = np.empty((2, datasets, count, self._data.values.shape[1]))
        for place in range(count):
            points = np.stack([self._thetas, ones[:, place], others[:, place]], axis=1)
            pair = over_tiles(partial(_along, structure), points, self._data, structure.hidden, by_step=True)
            found[:, :, place] = np.moveaxis(pair, 2, 0)
        return found

    def first(self, directions: np.ndarray) -> np.ndarray:
        return self.second(directions, 0 * directions)[0]

    def scores(self) -> np.ndarray:
        """Along the standardised step in each free parameter."""
        return self.first(self.standardised(self._model.rules.elimination.basis.T))
