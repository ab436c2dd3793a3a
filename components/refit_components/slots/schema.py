"""Typed columns for the examples of a stock ExampleGen, from their TFDV schema."""

from collections.abc import Mapping
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from refit_components.data.config import DeclaredType
from refit_components.data.names import nearest
from refit_components.data.spec import Column, Roles, TableSpec
from refit_models.errors import InputError

_WIRES: dict[int, Any] = {schema_pb2.INT: "int64", schema_pb2.FLOAT: "float", schema_pb2.BYTES: "bytes"}


def spec_from_schema(schema: Any, roles: Roles, types: Mapping[str, DeclaredType]) -> TableSpec:
    features = {feature.name: feature for feature in schema.feature}
    for name, key in {
        **roles.named,
        **dict.fromkeys(types, "types"),
        **dict.fromkeys(roles.exclude, "exclude"),
    }.items():
        if name not in features:
            raise InputError(f"The schema has no feature {name!r} ({key}). {nearest(name, features)}")
    columns = [_column(feature, roles, types.get(name)) for name, feature in features.items() if feature.type in _WIRES]
    unused = {*roles.carried, *roles.exclude}
    names = (
        [column.name for column in columns if column.name not in unused] if roles.features is None else roles.features
    )
    return TableSpec(columns=tuple(columns), features=tuple(sorted(names)), label=roles.label, task=roles.task)


def _column(feature: Any, roles: Roles, declared: DeclaredType | None) -> Column:
    width = feature.shape.dim[0].size if feature.shape.dim else feature.value_count.max
    is_id = (
        roles.is_id
        and feature.type == schema_pb2.INT
        and feature.name not in roles.carried
        and roles.is_id(feature.name)
    )
    numeric = feature.type != schema_pb2.BYTES and not feature.int_domain.is_categorical and not is_id
    single = width == 1 or (feature.HasField("shape") and not feature.shape.dim)
    inferred = ("number" if numeric else "category") if single else "vector" if numeric and width else "list"
    kind = declared.type if declared else roles.types.get(feature.name, inferred)
    if kind == "list" and feature.type == schema_pb2.FLOAT:
        raise InputError(f"The feature {feature.name!r} holds lists of floats of no fixed length; exclude it.")
    return Column(
        name=feature.name,
        type=kind,
        separator=declared.separator if declared else None,
        width=width if kind == "vector" else None,
        wire=_WIRES[feature.type],
    )
