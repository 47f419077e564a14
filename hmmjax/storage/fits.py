"""Encoding and decoding of a fit or a batch of fits."""

from dataclasses import replace

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.maximization import OptimizationResult
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.results import Estimates, Fit, Fits, fit_of
from hmmjax.formats.schema import Record
from hmmjax.models.model import Model
from hmmjax.models.specification import build_model, specify
from hmmjax.storage.designs import decode_design, encode_design, remove_padding
from hmmjax.storage.indexes import decode_frame, encode_frame
from hmmjax.storage.schemas import FIT_FORMAT, FIT_OPTIONS, INPUT_INDEX, OPTIMIZATION_RESULT, decode_floats


def encode_fit(fit: Estimates) -> Record:
    data, dataset = fit.data, fit.arrangement if isinstance(fit, Fit) else None
    optimization = OPTIMIZATION_RESULT.dump(fit.maxima)
    optimization["params"] = fit.model.structure.layout.named(optimization["params"])
    return FIT_FORMAT.dump(
        model=specify(fit.model),
        search=FIT_OPTIONS.dump(fit.effort),
        **optimization,
        observations=remove_padding(data.values, data.lengths),
        sequence_starts=None if data.first is None else [np.flatnonzero(flags) for flags in data.first],
        design=encode_design(data),
        excess_covariance=fit.excess,
        arrangement=None if dataset is None else INPUT_INDEX.dump(dataset),
        frame=None if dataset is None else encode_frame(dataset),
    )


def _decode_observations(record: Record, model: Model) -> SequenceBatch:
    datasets, sequence_starts = record["observations"], record["sequence_starts"]
    lengths = np.array([len(dataset) for dataset in datasets])
    values = np.full((len(datasets), max(1, int(lengths.max())), *model.emission.row_shape), np.nan)
    is_sequence_start = None if sequence_starts is None else np.zeros(values.shape[:2], bool)
    for index, dataset in enumerate(datasets):
        values[index, : len(dataset)] = decode_floats(dataset)
        if is_sequence_start is not None:
            is_sequence_start[index, np.array(sequence_starts[index], int)] = True
    return SequenceBatch(values, is_sequence_start, lengths, decode_design(record.get("design"), model, datasets))


def decode_fit(stored: object) -> Estimates:
    record = FIT_FORMAT.upgrade(stored)
    model = build_model(record["model"])
    layout, data = model.structure.layout, _decode_observations(record, model)
    dataset_count = len(data.values)
    theta = layout.flatten({name: decode_floats(value) for name, value in record["params"].items()})[0]
    record = record | {"params": theta}
    for key in OPTIMIZATION_RESULT.keys:
        if len(record[key]) != dataset_count:
            raise ValueError(f"{key} has {len(record[key])} entries, but observations has {dataset_count} data sets")
    optimization = OptimizationResult(**OPTIMIZATION_RESULT.load(record))
    is_fitted = np.isfinite(optimization.log_likelihood)
    layout.check(theta[is_fitted])
    if not (model.emission.is_valid(data.values) | np.isnan(data.values))[is_fitted].all():
        raise ValueError("observations has values outside the support of the emission")
    options = FitOptions(**FIT_OPTIONS.load(record["search"]))
    if (correction := record.get("excess_covariance")) is not None:
        correction = decode_floats(correction).reshape(dataset_count, layout.size, layout.size)
    if "arrangement" not in record:
        return Fits(model, data, optimization, options, excess=correction)
    dataset_fields = INPUT_INDEX.load(record["arrangement"])
    if "frame" in record:
        dataset_fields |= decode_frame(record["frame"], len(record["arrangement"]["steps"]))
    return replace(fit_of(model, data, optimization, options, **dataset_fields), excess=correction)
