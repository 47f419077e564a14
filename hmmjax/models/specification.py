"""Conversion between a model and its specification: the flat record that files, configs and the command line use."""

from collections.abc import Mapping
from typing import Any

from hmmjax.data.formulas import Formula
from hmmjax.errors import InputError, unknown
from hmmjax.formats.schema import Record, Schema
from hmmjax.models.continuous.model import ContinuousHMM
from hmmjax.models.emissions import FAMILIES, ZERO_INFLATED, Emission, Product, Regression, Repeated, ZeroInflated
from hmmjax.models.hmm import HMM
from hmmjax.models.model import Mixture, Model
from hmmjax.models.schemas import FAMILY_SCHEMAS, MODEL_SCHEMAS, REGRESSION, REPEATED

KINDS: dict[str, type[Model]] = {"hmm": HMM, "mixture": Mixture, "continuous": ContinuousHMM}
CHAIN_SETTINGS = "kind", "states", "initial", "allowed"


def _pop_arguments(schema: Schema, remaining: Record) -> dict[str, Any]:
    """Remove the keys of `schema` from `remaining`, and return their values by constructor argument."""
    return {
        key.attribute: remaining.pop(name) for name, key in schema.keys.items() if key.attribute and name in remaining
    }


def _build_emission(remaining: Record) -> Emission:
    """Build the emission, and remove its keys from `remaining`."""
    name = str(remaining.pop("family", None)).lower()
    is_inflated, name = name.startswith(ZERO_INFLATED), name.removeprefix(ZERO_INFLATED)
    if name not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    if FAMILIES[name] is Product:
        if not isinstance(families := remaining.get("families"), Mapping):
            raise InputError("A product needs families: a table with a family for each column.")
        remaining["families"] = {column: _build_column_emission(family) for column, family in families.items()}
    emission: Any = FAMILIES[name](**_pop_arguments(FAMILY_SCHEMAS[name], remaining))
    emission = ZeroInflated(emission) if is_inflated else emission
    if arguments := _pop_arguments(REPEATED, remaining):
        emission = Repeated(emission, **arguments)
    if formulas := remaining.pop("formulas", None):
        if not isinstance(formulas, Mapping):
            raise InputError("formulas must be a table of parameters and formulas, such as {mean = '~ x'}.")
        record = {"formulas": formulas, "typical": remaining.pop("typical", None)}
        emission = Regression(emission, **REGRESSION.load(record))
    return emission


def _build_column_emission(specification: object) -> Emission:
    record = specification if isinstance(specification, Mapping) else {"family": specification}
    emission = _build_emission(remaining := {name: value for name, value in record.items() if value is not None})
    if remaining:
        raise InputError(f"{next(iter(remaining))!r} does not apply to a {emission.title} column.")
    return emission


def build_model(specification: Mapping[str, Any]) -> Model:
    """Build a model from `kind`, `family`, any `formulas`, and the keys of their schemas. None selects the default."""
    remaining = {name: value for name, value in specification.items() if value is not None}
    kind, family = str(remaining.pop("kind", "hmm")).lower(), remaining.get("family")
    if kind not in KINDS:
        raise unknown("kind of model", kind, KINDS)
    emission = _build_emission(remaining)
    remaining.setdefault("states", None)
    arguments = _pop_arguments(MODEL_SCHEMAS[kind], remaining)
    if remaining:
        name = next(iter(remaining))
        known = {key for schema in (*MODEL_SCHEMAS.values(), *FAMILY_SCHEMAS.values(), REPEATED) for key in schema.keys}
        if name not in known:
            raise unknown("setting of a model:", name, [*sorted(known), "family", "formulas", "kind"])
        raise InputError(f"{name!r} does not apply to a {family} {KINDS[kind].__name__}.")
    return KINDS[kind](emission, **arguments)


def _dump_arguments(schema: Schema, source: Model | Emission) -> Record:
    record = schema.dump(source)
    return {name: value.specification if isinstance(value, Formula) else value for name, value in record.items()}


def _specify_emission(emission: Emission) -> Record:
    if isinstance(emission, Regression):
        record = REGRESSION.dump(emission)
        record["formulas"] = {name: formula.specification for name, formula in record["formulas"]}
        return _specify_emission(emission.emission) | record
    if isinstance(emission, Repeated):
        return _specify_emission(emission.emission) | REPEATED.dump(emission)
    if type(emission) is ZeroInflated:
        inner = _specify_emission(emission.emission)
        return inner | {"family": ZERO_INFLATED + inner["family"]}
    name = next((name for name, family in FAMILIES.items() if type(emission) is family), None)
    if name is None:
        raise InputError(f"Only the built-in families can be written to a file, not {type(emission).__name__}.")
    record = _dump_arguments(FAMILY_SCHEMAS[name], emission)
    if isinstance(emission, Product):
        record["families"] = {column: _specify_emission(family) for column, family in record["families"]}
    return {"family": name, **record}


def specify(model: Model) -> Record:
    """Return the specification from which `build_model` rebuilds `model`."""
    kind = next(name for name, model_type in KINDS.items() if isinstance(model, model_type))
    return {"kind": kind, **_specify_emission(model.emission), **_dump_arguments(MODEL_SCHEMAS[kind], model)}
