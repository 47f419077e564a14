"""The noise of a translation model, as a mixture of normals."""

from dataclasses import dataclass

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError
from hmmjax.estimation.fitting import search
from hmmjax.estimation.results import Fits
from hmmjax.models.emissions.normal_mixture import NormalMixture
from hmmjax.models.hmm import HMM
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import take

_MOST_COMPONENTS, _STARTS = 8, 6


@dataclass(frozen=True)
class _Shifted(NormalMixture):
    """Constraints fix the shifts, and tie the rest across states."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*super().parameters, Parameter("shift", Support.REAL))

    @property
    def order_by(self) -> tuple[str, ...]:
        return ()

    def coefficients(self, params: Params) -> Params:
        return super().coefficients(params | {"mean": params["mean"] + params["shift"][:, None]})


def _fitted(data: SequenceBatch, known: Params, components: int) -> Fits:
    states, summary = len(known["shift"]), Summary(data.values, len(known["shift"]))
    # A move that the contrast puts at zero must not forbid a pair of observations.
    transition = known["transition"] + 0.1 / data.observed[0]
    transition /= transition.sum(1, keepdims=True)
    fixed = [f"shift = {known['shift'].tolist()}", f"transition[:, 1:] = {transition[:, 1:].tolist()}"]
    tied = [f"{name}[1:] = {name}[0]" for name in ("share", "mean", "sd")]
    model = HMM(_Shifted(components), states, constraints=fixed + tied).for_sequences(data.first is not None)

    # Each start takes the noise from what the shifts leave of the data's middle part, on a scale of its own.
    occupancy = np.linalg.matrix_power((transition + np.eye(states)) / 2, 4096)[0]
    middle = summary.quantiles(np.linspace(0.02, 0.98, 49))[:, 0]
    centre, spread = middle.mean() - occupancy @ known["shift"], summary.local_sd[0]
    scales = spread * np.geomspace(1, 0.3, _STARTS)
    groups = np.broadcast_to(centre + np.array([-1.0, 1.0])[:, None] * scales, (states, 2, _STARTS))
    guesses = NormalMixture(components).guess(groups[..., None], summary)
    even = {"share": np.full((states, components), 1 / components), "shift": known["shift"], "transition": transition}
    starts = [even | take(guesses, (..., start, 0)) for start in range(_STARTS)]
    return Fits(model, data, *search(model, data, starts))


def fit_noise(data: SequenceBatch, known: Params, components: int | None) -> Params:
    """The parameters of a one-state `NormalMixture`, given the `known` shifts and transitions."""
    best = _fitted(data, known, 1 if components is None else components)
    for more in range(2, _MOST_COMPONENTS + 1) if components is None else ():
        if not (larger := _fitted(data, known, more)).bic[0] < best.bic[0]:
            break
        best = larger
    if not np.isfinite(best.log_likelihood[0]):
        raise InputError("No mixture of normals could be fitted to the noise. Try fewer components.")
    return {name: best.params[name][0, :1] for name in ("share", "mean", "sd")}
