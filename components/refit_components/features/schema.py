"""Typed columns for the examples of a stock ExampleGen, from their TFDV schema."""

from collections.abc import Mapping
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from refit_components.data.config import ColumnType, DeclaredType
from refit_components.data.names import nearest
from refit_components.data.spec import Column, Roles, TableSpec
from refit_components.features.measures import Measures
from refit_models.core.errors import InputError

_FEATURE_DTYPES: dict[int, Any] = {schema_pb2.INT: "int64", schema_pb2.FLOAT: "float", schema_pb2.BYTES: "bytes"}


def spec_from_schema(
    schema: Any, measures: Measures, roles: Roles, types: Mapping[str, DeclaredType], exact_integers: bool
) -> TableSpec:
    """With `exact_integers`, those that a float32 would round are read as ids."""
    features = {feature.name: feature for feature in schema.feature}
    for name, key in {
        **roles.named,
        **dict.fromkeys(types, "types"),
        **dict.fromkeys(roles.exclude, "exclude"),
        **dict.fromkeys(roles.listed, "features"),
    }.items():
        if name not in features:
            raise InputError(f"The schema has no feature {name!r} ({key}). {nearest(name, features)}")
    if exact_integers:
        long = (name for name in features if measures.of(name).has_long_integers and name not in roles.carried)
        types = {name: DeclaredType.model_validate("category") for name in long} | dict(types)
    columns = [
        _column(feature, measures.of(name).longest or 1, roles, types.get(name))
        for name, feature in features.items()
        if feature.type in _FEATURE_DTYPES
    ]
    names = filter(roles.takes, (column.name for column in columns)) if roles.features is None else roles.features
    return TableSpec(columns=tuple(columns), features=tuple(sorted(names)), label=roles.label, task=roles.task)


def _column(feature: Any, width: int, roles: Roles, declared: DeclaredType | None) -> Column:
    is_id = (
        roles.is_id
        and feature.type == schema_pb2.INT
        and feature.name not in roles.carried
        and roles.is_id(feature.name)
    )
    numeric = feature.type != schema_pb2.BYTES and not feature.int_domain.is_categorical and not is_id
    fixed = feature.type == schema_pb2.FLOAT or feature.HasField("shape")
    inferred: ColumnType = (
        ("number" if numeric else "category") if width <= 1 else "vector" if numeric and fixed else "list"
    )
    kind = declared.type if declared else roles.types.get(feature.name, inferred)
    return Column(
        name=feature.name,
        type=kind,
        separator=declared.separator if declared else None,
        width=width if kind == "vector" else None,
        feature_dtype=_FEATURE_DTYPES[feature.type],
    )
