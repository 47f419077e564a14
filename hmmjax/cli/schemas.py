"""The keys of the results that `--json` prints. Keywords are printed keys; strings in `Key` are attributes.

The output has no version number and is never read back, so a key may be added but not renamed or removed.
"""

from hmmjax.formats.schema import COMPUTED, OPTIONAL, Key, Schema

FIT = Schema(
    "fit",
    model=COMPUTED,
    log_likelihood=Key("log_likelihood"),
    params=Key("params"),
    stderr=Key("stderr"),
    converged=Key("converged"),
    status=Key("status"),
    n_obs=Key("n_obs"),
    degrees_of_freedom=Key("degrees_of_freedom"),
    aic=Key("aic"),
    bic=Key("bic"),
    starts_tried=Key("starts_tried"),
    starts_at_best=Key("starts_at_best"),
    penalised=Key("penalised"),
    boundary=Key("boundary"),
    unidentified=Key("unidentified"),
    notes=Key("notes"),
    intervals=OPTIONAL,
)
TESTED_FIT = Schema("tested fit", log_likelihood=Key("log_likelihood"), params=Key("params"))
HYPOTHESIS_TEST = Schema(
    "test",
    method=Key("method"),
    hypothesis=Key("hypothesis"),
    statistic=Key("statistic"),
    pvalue=Key("pvalue"),
    law=Key("law"),
    pvalue_error=Key("pvalue_error"),
    draws=Key("draws"),
    failures=Key("failures"),
    details=Key("details"),
    null_fit=Key("null_fit", encode=TESTED_FIT.dump, is_optional=True),
    fit=Key("fit", encode=TESTED_FIT.dump, is_optional=True),
)
SELECTION = Schema(
    "selection",
    states=Key("states"),
    recommendation=Key("recommendation"),
    choices=Key("choices"),
    method=Key("method"),
    level=Key("level"),
    table=Key("table", encode=lambda table: table.to_dict("records")),
    tests=Key("tests", encode=lambda tests: list(map(HYPOTHESIS_TEST.dump, tests))),
)
DIAGNOSTICS = Schema(
    "diagnostics", rhat=Key("rhat"), ess=Key("ess"), divergent=Key("divergent"), exchange=Key("exchange")
)
POSTERIOR = Schema(
    "posterior",
    model=COMPUTED,
    converged=Key("converged"),
    notes=Key("notes"),
    prior=Key("prior"),
    settings=Key("settings"),
    n_obs=Key("n_obs"),
    occupied=Key("occupied"),
    mode=Key("mode"),
    params=Key("params"),
    stderr=Key("stderr"),
    intervals=COMPUTED,
    extra_weight=COMPUTED,
    diagnostics=Key("diagnostics", encode=DIAGNOSTICS.dump),
)
ESTIMATE = Schema("estimate", value=Key("value"), stderr=Key("stderr"), lower=Key("lower"), upper=Key("upper"))
RANK_TEST = Schema("rank test", correlations=Key("correlations"), pvalue=Key("pvalue"))
SPECTRAL_ESTIMATE = Schema(
    "spectral estimate", params=Key("params"), rank=Key("rank", encode=RANK_TEST.dump), is_real=Key("is_real")
)
TRANSLATION_FIT = Schema(
    "translation fit",
    params=Key("params"),
    stderr=Key("stderr"),
    contrast=Key("contrast"),
    pvalue=Key("pvalue"),
    status=Key("status"),
    n_obs=Key("n_obs"),
    notes=Key("notes"),
)
STUDY_ESTIMATE = Schema(
    "study estimate",
    scenarios=Key("scenarios"),
    replications=Key("replications"),
    seconds=Key("seconds"),
    memory=Key("memory"),
    disk=Key("disk"),
    workers=Key("workers"),
    device=Key("device"),
)
