"""Encoding and decoding of translation fits and smooth densities."""

import numpy as np

from hmmjax.data.series import first_steps, sequence_lengths, stack
from hmmjax.formats.schema import Record
from hmmjax.models.specification import build_model, specify
from hmmjax.semiparametric.cut import SmoothDensities
from hmmjax.semiparametric.translation import FAILURES, Settings, TranslationFit
from hmmjax.storage.schemas import (
    DENSITIES_FORMAT,
    SMOOTH_DENSITIES,
    TRANSLATION_FIT,
    TRANSLATION_FORMAT,
    TRANSLATION_OPTIONS,
    decode_floats,
)


def encode_translation_fit(fit: TranslationFit) -> Record:
    record = TRANSLATION_FORMAT.dump(fit, lengths=sequence_lengths(fit.data), observations=fit.data.values[0])
    return record | {"settings": TRANSLATION_OPTIONS.dump(record["settings"])}


def decode_translation_fit(stored: object) -> TranslationFit:
    record = TRANSLATION_FORMAT.upgrade(stored)
    options = Settings(**TRANSLATION_OPTIONS.load(record["settings"]))
    values, lengths = decode_floats(record["observations"]), np.array(record["lengths"], int)
    if values.shape != (lengths.sum(),):
        raise ValueError(f"lengths sums to {lengths.sum()}, but observations has shape {values.shape}")
    data = stack([values], [first_steps(lengths)])
    fit = TranslationFit(data, **TRANSLATION_FIT.load(record | {"settings": options}))
    if not fit.transitions.shape == (*fit.shifts.shape, options.states) == (len(fit.shifts), *[options.states] * 2):
        raise ValueError(
            f"transitions has shape {fit.transitions.shape} and shifts has shape {fit.shifts.shape}, "
            f"but settings.states is {options.states}"
        )
    if fit.status not in ("converged", *FAILURES):
        raise ValueError(f"status must be one of {['converged', *FAILURES]}")
    if fit.status == "converged" and not (np.allclose(fit.transitions.sum(2), 1) and options.frequency):
        raise ValueError("a converged fit requires settings.frequency, and rows of transitions that sum to 1")
    return fit


def encode_densities(densities: SmoothDensities) -> Record:
    record = DENSITIES_FORMAT.dump(densities, observations=densities.data.values[0])
    return record | {"model": specify(record["model"])}


def decode_densities(stored: object) -> SmoothDensities:
    record = DENSITIES_FORMAT.upgrade(stored)
    model, values = build_model(record["model"]), decode_floats(record["observations"])
    layout = model.structure.layout
    theta = layout.flatten(record["draws"])[0]
    layout.check(theta)
    if not model.emission.has_components:
        raise ValueError("model.family must have mixture components")
    if values.ndim != 1 or not np.isfinite(values).all():
        raise ValueError("observations must be a list of finite numbers")
    decoded = {"model": model, "draws": layout.named(theta)}
    return SmoothDensities(data=stack([values], [None]), **SMOOTH_DENSITIES.load(record | decoded))
