"""The keys of a model specification. Keywords are stored keys; strings in `Key` are constructor arguments.

Saved results, study configs and the command line share these keys. A constructor argument that is not listed here is
neither written nor accepted. A changed key is a new version of every format that contains a model.
"""

from hmmjax.formats.schema import Key, Schema

_SHARED_MODEL_KEYS = frozendict(
    states=Key("states"), constraints=Key("constraints"), common=Key("common"), order_by=Key("order_by")
)


def _index_by_name(*schemas: Schema) -> frozendict[str, Schema]:
    return frozendict({schema.name: schema for schema in schemas})


MODEL_SCHEMAS = _index_by_name(
    Schema(
        "hmm",
        **_SHARED_MODEL_KEYS,
        initial=Key("initial"),
        allowed=Key("allowed"),
        transition=Key("transition"),
        initial_formula=Key("initial_formula"),
        centre=Key("centre"),
        known=Key("known"),
        dwell=Key("dwell"),
        longest_stay=Key("longest_stay"),
    ),
    Schema("mixture", **_SHARED_MODEL_KEYS),
    Schema(
        "continuous",
        **_SHARED_MODEL_KEYS,
        initial=Key("initial"),
        allowed=Key("allowed"),
        times=Key("times"),
        deaths=Key("deaths"),
        censored=Key("censored"),
        known=Key("known"),
        intensity=Key("intensity"),
        centre=Key("centre"),
    ),
)
"""By the value of the key `kind`."""

FAMILY_SCHEMAS = _index_by_name(
    Schema(
        "autoregression", order=Key("order"), form=Key("form"), covariates=Key("covariates"), typical=Key("typical")
    ),
    Schema("bernoulli"),
    Schema("beta"),
    Schema("binomial", trials=Key("trials")),
    Schema("categorical", levels=Key("levels")),
    Schema("exponential"),
    Schema("gamma"),
    Schema("garch", errors=Key("errors"), asymmetric=Key("asymmetric")),
    Schema("histogram", bins=Key("bins"), partition=Key("partition"), range=Key("range"), edges=Key("edges")),
    Schema("log-normal"),
    Schema("misclassified", levels=Key("levels"), errors=Key("errors"), confirmed=Key("confirmed")),
    Schema(
        "multinomial",
        dimension=Key("dimension"),
        names=Key("names"),
        trials=Key("trials"),
        typical_total=Key("typical_total"),
    ),
    Schema("multivariate-normal", dimension=Key("dimension"), names=Key("names"), covariance=Key("covariance")),
    Schema("negative-binomial"),
    Schema("normal"),
    Schema("normal-mixture", components=Key("components")),
    Schema("observed", levels=Key("levels")),
    Schema("poisson"),
    Schema("product", families=Key("families")),
    Schema("student-t"),
    Schema(
        "vector-autoregression",
        order=Key("order"),
        covariance=Key("covariance"),
        dimension=Key("dimension"),
        names=Key("names"),
        typical=Key("typical"),
    ),
    Schema("von-mises"),
    Schema("wrapped-cauchy"),
)
"""By the value of the key `family`."""

# Wrappers of an emission. Their keys are stored beside those of the family that they wrap.
REPEATED = Schema("repeated", measurements=Key("measurements"), shared=Key("shared"))
REGRESSION = Schema("regression", formulas=Key("effects"), typical=Key("typical"))
