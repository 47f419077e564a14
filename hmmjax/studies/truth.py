"""What a study simulates from: a model of a known family, or a chain with any SciPy law in each state."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.inference.pure import resolve, stationary
from hmmjax.inference.simulation import hidden_states
from hmmjax.models.constraints import Constraints
from hmmjax.models.emissions import Histogram
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import Model
from hmmjax.models.specification import CHAIN_SETTINGS, build_model


@dataclass(frozen=True)
class Truth:
    model: Model
    theta: np.ndarray
    """A single row, with the states in the model's order."""
    laws: Sequence[Any] = ()
    """If there are any, the states' laws. The model is then a normal one with their means and spreads."""
    measurements: int | None = None

    def as_ordered_by(self, fitted: Model) -> "Truth":
        """With the states numbered as the fits of that model number them."""
        family = single(fitted.emission)
        if self.laws and isinstance(family, Histogram) and family.partition == "quantile" and not family.edges:
            # Quantile bins order the states by mean rank, which for skewed laws is not the order of their means.
            levels, shares = np.linspace(0, 1, 2001)[1::2], stationary(self.theta[0, self.model.rules.move_entries])
            ranks = [[other.cdf(law.quantile_draws(levels)).mean() for other in self.laws] for law in self.laws]
            return self.reordered(np.argsort(ranks @ shares))
        if not fitted.rules.labels_states and (
            self.model.rules.labels_states or fitted.order_by != self.model.order_by
        ):
            keys = [fitted.order_by, *self.model.emission.order_by][fitted.order_by is None :]
            with suppress(InputError):  # The true model has no such quantity.
                return self.reordered(Constraints(self.model.structure, (), (), keys).sorting(self.theta)[0])  # type: ignore[arg-type]
        return self

    def reordered(self, order: np.ndarray) -> "Truth":
        theta = np.take_along_axis(self.theta, self.model.structure.layout.permutation(order[None]), 1)
        return replace(self, theta=theta, laws=[self.laws[state] for state in order] if self.laws else ())

    def raw_draws(self, like: SequenceBatch, streams: np.ndarray, seed: int) -> np.ndarray:
        """Of shape (replications, steps), or with a further axis of measurements."""
        states = hidden_states(self.model.structure, self.theta, like, streams, seed)
        shape = states.shape[1:] + (() if self.measurements is None else (self.measurements,))
        draws = np.stack([np.random.default_rng([seed, *stream]).random(shape) for stream in streams])
        for state, law in enumerate(self.laws):
            draws[states == state] = law.quantile_draws(draws[states == state])
        return draws


def read_truth(stated: Mapping[str, Any], params: Mapping[str, Any]) -> Truth:
    laws, measurements = [], stated["measurements"]
    if "density" in params:
        from hmmjax.semiparametric.laws import read_law  # SciPy's laws are slow to import

        if not isinstance(params["density"], list) or len(params["density"]) != stated["states"]:
            raise InputError("params.density must list a law for each state, such as ['beta(1, 2)', 'beta(5, 3)'].")
        laws = [read_law(text) for text in params["density"]]
        moments = dict(zip(("mean", "sd"), np.array([law.moments for law in laws]).T, strict=True))
        if not np.isfinite(list(moments.values())).all():
            raise InputError("Each law in params.density needs a finite mean and variance.")
        params = {name: value for name, value in params.items() if name != "density"} | moments
        stated = {name: stated[name] for name in CHAIN_SETTINGS} | {"family": "normal"}
    return truth_of(build_model(stated), params, laws, measurements)


def truth_of(model: Model, params: Mapping[str, Any], laws: Sequence[Any] = (), measurements: Any = None) -> Truth:
    model, theta, is_batch = resolve(model, params)
    if is_batch:
        raise InputError("params must be one set of parameters. List alternatives under grid.")
    return Truth(model, theta, laws, measurements).reordered(model.rules.sorting(theta)[0])
