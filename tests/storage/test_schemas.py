"""The keys of version 1 of every format. Users' files contain them, so do not edit these literals to match the code."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

import hmmjax as hj
from hmmjax.cli import schemas as cli_schemas
from hmmjax.formats.schema import COMPUTED, OPTIONAL, Key, Schema
from hmmjax.formats.versioning import Format
from hmmjax.models import schemas as model_schemas
from hmmjax.models.emissions import FAMILIES, Regression, Repeated
from hmmjax.models.specification import KINDS
from hmmjax.storage import schemas as storage_schemas
from hmmjax.studies import config
from hmmjax.studies import schemas as study_schemas
from hmmjax.studies.sections import VisitsSection

TESTS = Path(__file__).parents[1]

STORAGE_KEYS = {
    "design": "time kind excluded covariates predictors",
    "arrangement": "lengths is_list steps sequence_names",
    "frame": "index times names time_step",
    "multi-index": "levels",
    "range index": "name range",
    "categorical index": "name codes categories ordered",
    "time index": "name dtype ticks frequency",
    "interval index": "name ends closed",
    "date index": "name days",
    "index": "name dtype values",
    "table": "index is_frame columns",
    "search": "starts seed max_iterations tolerance",
    "optimization result": "params status log_likelihood penalty occupancy iterations starts_tried starts_at_best",
    "fit": """model search params status log_likelihood penalty occupancy iterations starts_tried starts_at_best
        observations sequence_starts design excess_covariance arrangement frame""",
    "chi-bar-square distribution": "weights",
    "radial distribution": "df factors name",
    "evidence": "statistic pvalue law pvalue_error draws failures first_draw replicates limit",
    "test": "method hypothesis is_batch evidence details null_fit fit",
    "selection": "method level fits tests",
    "sampler settings": "sampler chains rungs warmup sweeps uses_nuts seed",
    "sampler output": "draws stationary visits log_likelihood diverged exchange",
    "posterior": """model prior settings overfitted is_exchangeable draws stationary visits log_likelihood diverged
        exchange observations design arrangement""",
    "forecast": """states mean sd levels quantiles draws sequence parameter_sets exact columns labels index history
        infinite_sd""",
    "forecast list": "is_list forecasts",
    "residuals": "values kind steps lengths",
    "translation settings": "states draws block frequency starts seed",
    "translation fit": "status contrast pvalue transitions shifts settings lengths observations",
    "smooth densities": "model prior drift draws observations",
    "power table": "size power power_mcse failed",
    "power": "test level unit size power power_mcse target required required_mcse table",
}
STUDY_KEYS = {
    "study": "written_by config summary",
    "manifest": "identity config functions versions",
    "chunk metadata": "config versions columns",
    "estimate": "value stderr lower upper",
}
MODEL_KEYS = {
    "hmm": """states constraints common order_by initial allowed transition initial_formula centre known dwell
        longest_stay""",
    "mixture": "states constraints common order_by",
    "continuous": "states constraints common order_by initial allowed times deaths censored known intensity centre",
    "autoregression": "order form covariates typical",
    "bernoulli": "",
    "beta": "",
    "binomial": "trials",
    "categorical": "levels",
    "exponential": "",
    "gamma": "",
    "garch": "errors asymmetric",
    "histogram": "bins partition range edges",
    "log-normal": "",
    "misclassified": "levels errors confirmed",
    "multinomial": "dimension names trials typical_total",
    "multivariate-normal": "dimension names covariance",
    "negative-binomial": "",
    "normal": "",
    "normal-mixture": "components",
    "observed": "levels",
    "poisson": "",
    "product": "families",
    "student-t": "",
    "vector-autoregression": "order covariance dimension names typical",
    "von-mises": "",
    "wrapped-cauchy": "",
    "repeated": "measurements shared",
    "regression": "formulas typical",
}
CLI_KEYS = {
    "fit": """model log_likelihood params stderr converged status n_obs degrees_of_freedom aic bic starts_tried
        starts_at_best penalised boundary unidentified notes intervals""",
    "tested fit": "log_likelihood params",
    "test": "method hypothesis statistic pvalue law pvalue_error draws failures details null_fit fit",
    "selection": "states recommendation choices method level table tests",
    "diagnostics": "rhat ess divergent exchange",
    "posterior": """model converged notes prior settings n_obs occupied mode params stderr intervals extra_weight
        diagnostics""",
    "estimate": "value stderr lower upper",
    "rank test": "correlations pvalue",
    "spectral estimate": "params rank is_real",
    "translation fit": "params stderr contrast pvalue status n_obs notes",
    "study estimate": "scenarios replications seconds memory disk workers device",
}
PROCEDURE_KEYS = {
    "fit": "true marginal robust quantities interval level draws",
    "lrt": "marginal robust levels null draws hypothesis method",
    "wald": "marginal robust levels null draws hypothesis",
    "order": "levels null draws method against penalty components law_at",
    "select": "method max_states min_states level draws",
    "bins": "true marginal robust quantities interval level draws method splits candidates",
    "spectral": "true marginal robust quantities interval level draws",
    "translation": "draws block frequency level",
    "polya-tree": "depth concentration conditional order_by chains draws warmup level",
    "posterior": "true prior sampler chains draws warmup rungs quantities level",
    "overfitted": "prior sampler chains draws warmup rungs",
    "bayes-factors": "true prior particles runs",
    "evidence": "true prior particles runs",
    "densities": "true points source components level",
    "dependence": "true hypothesis",
    "paths": "true submodel",
    "paths-lrt": "levels null draws submodel",
    "function": "true levels null function options level",
}


def collect_schema_keys(module):
    values = list(vars(module).values())
    values += [member for value in values if isinstance(value, frozendict) for member in value.values()]
    return {value.name: set(value.keys) for value in values if isinstance(value, Schema)}


def split_keys(keys_by_schema):
    return {name: set(keys.split()) for name, keys in keys_by_schema.items()}


def test_format_names_and_versions():
    values = [*vars(storage_schemas).values(), *vars(study_schemas).values()]
    formats = [value for value in values if isinstance(value, Format)]
    assert {declared.name: (declared.version, declared.schema.name) for declared in formats} == {
        "hmmjax.fit": (2, "fit"),
        "hmmjax.test": (1, "test"),
        "hmmjax.selection": (1, "selection"),
        "hmmjax.posterior": (1, "posterior"),
        "hmmjax.forecast": (1, "forecast list"),
        "hmmjax.residuals": (1, "residuals"),
        "hmmjax.translation": (1, "translation fit"),
        "hmmjax.densities": (1, "smooth densities"),
        "hmmjax.power": (1, "power"),
        "hmmjax.study": (1, "study"),
        "hmmjax.study-folder": (1, "manifest"),
        "hmmjax.chunk": (1, "chunk metadata"),
    }
    required_steps = {(declared.name, version) for declared in formats for version in range(1, declared.version)}
    assert {step for declared in formats for step in declared.migrations} == required_steps


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (storage_schemas, STORAGE_KEYS),
        (study_schemas, STUDY_KEYS),
        (model_schemas, MODEL_KEYS),
        (cli_schemas, CLI_KEYS),
    ],
    ids=["storage", "studies", "models", "cli"],
)
def test_schema_keys_are_frozen(module, expected):
    assert collect_schema_keys(module) == split_keys(expected)


def test_stored_enumerations_are_frozen():
    expected = "invalid_data running converged iteration_limit stalled zero_likelihood infeasible too_little_data"
    assert set(storage_schemas.STATUSES) == set(expected.split())
    assert len(storage_schemas.OBSERVATION_TYPES) == 5
    for members in (list(storage_schemas.STATUSES.values()), storage_schemas.OBSERVATION_TYPES):
        assert sorted(members) == sorted(type(members[0]))


def test_study_configs_accept_the_released_keys():
    top_level = "title seed replications length sequences model visits covariates params procedures"
    assert set(top_level.split()) <= config.Settings.model_fields.keys()
    assert {"gap", "jitter", "covariates", "censored", "known", "confirmed"} <= VisitsSection.model_fields.keys()
    for kind, keys in split_keys(PROCEDURE_KEYS).items():
        assert keys | {"kind", "name", "model", "starts"} <= config.PROCEDURES[kind].model_fields.keys(), kind


def test_every_constructor_argument_has_a_stored_key():
    """An argument without a key would be lost on saving."""
    classes = KINDS | FAMILIES | {"repeated": Repeated, "regression": Regression}
    wrappers = {"repeated": model_schemas.REPEATED, "regression": model_schemas.REGRESSION}
    schemas = model_schemas.MODEL_SCHEMAS | model_schemas.FAMILY_SCHEMAS | wrappers
    assert {name: {key.attribute for key in schema.keys.values()} for name, schema in schemas.items()} == {
        name: {field.name for field in dataclasses.fields(cls) if field.init} - {"emission"}
        for name, cls in classes.items()
    }


def test_a_new_study_directory_has_the_released_keys(tmp_path):
    def read_keys(directory):
        manifest, study = (json.loads((directory / name).read_text()) for name in ("manifest.json", "study.json"))
        chunk = pyarrow.parquet.read_schema(min(directory.glob("chunks/0/*.parquet")))
        metadata = json.loads(chunk.metadata[b"hmmjax"])
        records = manifest, study, study["summary"][0], metadata
        return [set(record) for record in records], chunk.names, metadata["columns"], manifest["identity"]

    released = TESTS / "studies" / "version_1"
    hj.run_study(hj.load(released).config, tmp_path, progress=False)
    assert read_keys(tmp_path) == read_keys(released)


def test_attribute_names_do_not_reach_the_record():
    @dataclasses.dataclass
    class Options:
        start_count: int
        verbose: bool = False

    schema = Schema("options", starts=Key("start_count", int, str), total=COMPUTED, note=OPTIONAL)
    record = schema.dump(Options(3, verbose=True), total=None, note=None)
    assert record == {"starts": "3", "total": None}
    assert Options(**schema.load(record)) == Options(3)
    with pytest.raises(TypeError, match="requires a value for the key 'total'"):
        schema.dump(Options(3))
    with pytest.raises(TypeError, match=r"no computed keys \['verbose'\]"):
        schema.dump(Options(3), total=1, verbose=True)


def test_saving_and_loading_a_fit_does_not_import_pydantic(tmp_path):
    script = (
        "import sys, hmmjax as hj, hmmjax.cli.main;"
        "hj.save(hj.load(sys.argv[1]), sys.argv[2]);"
        "print('pydantic' in sys.modules)"
    )
    arguments = TESTS / "storage" / "version_1" / "fit.json", tmp_path / "fit.json"
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).strip() == "False"
