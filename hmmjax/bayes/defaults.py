"""Default priors for models with times, covariates, lags or several columns. They follow the data's units."""

from typing import Any

import numpy as np

from hmmjax.bayes.notation import Call, parse, symbols
from hmmjax.bayes.priors import default_law
from hmmjax.bayes.run import family_of
from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.models.emissions import Product
from hmmjax.models.emissions.conditional import Dynamic
from hmmjax.models.model import Model
from hmmjax.models.parameters import Support, Units

_WIDTH = 2.5
_NARROWER = {"ar": 1.0, "intensity_coef": 1.5, "transition_coef": 1.5, "initial_coef": 1.5}
_DWELL = {"dwell_mean": "LogNormal(1.5, 1.5)", "dwell_dispersion": "Gamma(1, 1)"}


def symbols_by_parameter(model: Model, values: np.ndarray) -> dict[str, dict[str, Any]]:
    """A `Product`'s parameters see their own column. For others, rows of several numbers give one for each column."""
    columns = [symbols(column, model.states) for column in values.reshape(len(values), -1).T]
    shared = columns[0] if values.ndim == 1 else {name: [each[name] for each in columns] for name in columns[0]}
    shared = shared | {"n": (values == values).reshape(len(values), -1).any(1).sum(), "k": model.states}
    found = dict.fromkeys(model.structure.layout.indices, shared)
    if isinstance(family := family_of(model.emission), Product):
        own = [column for column, (_, part) in zip(columns, family.families, strict=True) for _ in part.parameters]
        found |= {each.name: column for each, column in zip(model.emission.parameters, own, strict=True)}
    return found


def effect_laws(model: Model, summary: Summary, units: Units, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each slope, and of each intercept at `centre`. NaN for other entries.

    Over one standard deviation of its term, a slope may move its predictor by a few times that predictor's own scale.
    """
    layout, own_units = model.structure.layout, model.emission.units(summary)
    origin, unit, width = np.zeros(layout.size), np.ones(layout.size), np.full(layout.size, np.nan)
    for name, index in layout.indices.items():
        origin[index], unit[index] = (np.resize(part, index.shape) for part in own_units.get(name, (0.0, 1.0)))
    for each in (each for each in layout.parameters if each.intercept or each.name in _NARROWER):
        for name in each.name, each.intercept or each.name:
            width[layout.indices[name]] = _NARROWER.get(name, _WIDTH)
    is_intercept = np.isin(np.arange(layout.size), layout.intercept_of[layout.intercept_of != np.arange(layout.size)])

    def over_slopes(squares: np.ndarray) -> np.ndarray:
        return layout.by_intercept(np.nan_to_num(squares)[:, None])[:, 0]

    # The family's unit is that of what a single regression leaves, so add what that explains.
    scale = np.sqrt(unit**2 + over_slopes((origin / units.unit[0]) ** 2)[layout.intercept_of])
    sd = width * scale * units.unit[0]
    # An intercept that constraints keep away from the centre is unsure by its slopes too.
    return np.where(is_intercept, origin, 0.0), np.sqrt(sd**2 + over_slopes((sd * (units.centre[0] - centre)) ** 2))


def _briefly(values: np.ndarray) -> np.ndarray:
    while values.ndim and (values == values[0]).all():
        values = values[0]
    return np.asarray(values)


def default_laws(
    model: Model, data: SequenceBatch, summary: Summary, units: Units, effects: tuple[np.ndarray, np.ndarray]
) -> dict[str, Any]:
    layout, emission = model.structure.layout, model.emission
    own_units, inherited = emission.units(summary), dict(family_of(emission).default_prior)
    if isinstance(emission, Dynamic):  # The data's own range says little about the noise of a series.
        inherited = {name: law for name, law in inherited.items() if name not in own_units}
    values = data.values[0] if summary.slopes is None or data.values.ndim > 2 else summary.values[0]
    known, laws = symbols_by_parameter(model, values), dict[str, Any]()
    for parameter in layout.parameters:
        name, index = parameter.name, layout.indices[parameter.name]
        if np.isfinite(effects[1][index]).all():
            laws[name] = Call("Normal", tuple(_briefly(part[index]) for part in effects), {})
        elif parameter.support is Support.COVARIANCE:
            laws[name] = f"LKJLogNormal(1, {summary.scale[0].tolist()}, {_WIDTH})"  # type: ignore[attr-defined]
        elif name == "intensity":  # around one event in five gaps
            laws[name] = f"LogNormal({np.log(units.unit[0, index].max() / 5):.4g}, 2)"
        else:
            law = (inherited | _DWELL).get(name) or default_law(model, parameter, own_units, known[name])
            laws[name] = parse(law, known[name])
    return laws
