"""Encoding and decoding of a posterior: its draws, its observations and the description of its prior."""

import numpy as np

from hmmjax.bayes.posterior import Posterior
from hmmjax.bayes.run import Run
from hmmjax.data.series import Dataset, stack
from hmmjax.formats.schema import Record
from hmmjax.models.model import Model
from hmmjax.models.specification import build_model, specify
from hmmjax.storage.designs import decode_design, encode_design
from hmmjax.storage.schemas import INPUT_INDEX, POSTERIOR, POSTERIOR_FORMAT, SAMPLER_OUTPUT, decode_floats

_MIN_DRAWS = 4
_SAMPLERS = "auto", "gibbs", "nuts"


def encode_posterior(posterior: Posterior) -> Record:
    output, indices = SAMPLER_OUTPUT.dump(posterior.run), posterior.model.structure.layout.indices
    output["draws"] = {name: output["draws"][..., index] for name, index in indices.items()}
    record = POSTERIOR_FORMAT.dump(
        posterior,
        **output,
        observations=posterior.data.values[0],
        design=encode_design(posterior.data),
        arrangement=INPUT_INDEX.dump(posterior.arrangement),
    )
    return record | {"model": specify(record["model"])}


def _decode_sampler_output(record: Record, model: Model) -> Run:
    shape, layout = np.shape(record["diverged"]), model.structure.layout
    if len(shape) != 2 or shape[1] < _MIN_DRAWS:
        raise ValueError(f"diverged has shape {shape}, but must be (chains, draws) with at least {_MIN_DRAWS} draws")
    draws = {name: decode_floats(values) for name, values in record["draws"].items()}
    theta = layout.flatten({name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()})[0]
    output = Run(**SAMPLER_OUTPUT.load(record | {"draws": theta.reshape(*shape, layout.size)}))
    arrays, state_shape = SAMPLER_OUTPUT.dump(output), (*shape, model.states)
    for key, expected in {"stationary": state_shape, "visits": state_shape, "log_likelihood": shape}.items():
        if arrays[key].shape != expected:
            raise ValueError(f"{key} has shape {arrays[key].shape}, expected {expected}")
    return output


def decode_posterior(stored: object) -> Posterior:
    record = POSTERIOR_FORMAT.upgrade(stored)
    model, values = build_model(record["model"]), decode_floats(record["observations"])
    dataset = Dataset(values, **INPUT_INDEX.load(record["arrangement"]))
    if dataset.lengths.sum() != len(values):
        raise ValueError(
            f"arrangement.lengths sums to {dataset.lengths.sum()}, but observations has {len(values)} rows"
        )
    if not (model.emission.is_valid(values) | np.isnan(values)).all():
        raise ValueError("observations has values outside the support of the emission")
    if record["settings"]["sampler"] not in _SAMPLERS:
        raise ValueError(f"settings.sampler must be one of {_SAMPLERS}")
    data = stack([values], [dataset.first])._replace(design=decode_design(record.get("design"), model, [values]))
    output = _decode_sampler_output(record, model)
    return Posterior(data=data, run=output, given_as=dataset, **POSTERIOR.load(record | {"model": model}))
