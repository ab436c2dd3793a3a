"""What a SavedModel of another tool takes, read from the model itself."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError


class DefaultSignature(NamedTuple):
    function: Any
    features: dict[str, tf.DType]
    examples: str | None
    """The input of serialized tf.Examples. None if the features are inputs themselves."""

    @property
    def specs(self) -> dict[str, tf.TensorSpec]:
        return dict(self.function.structured_input_signature[1])


@functools.lru_cache(maxsize=4)
def default_signature(model: StoredModel) -> DefaultSignature:
    if (function := model.module.signatures.get("serving_default")) is None:
        has = ", ".join(model.module.signatures) or "none"
        raise InputError(f"The model has no signature `serving_default`; it has {has}. Export it with one.")
    specs = function.structured_input_signature[1]
    if len(specs) == 1 and (parsed := _parsed_features(function.graph.as_graph_def())):
        return DefaultSignature(function, parsed, next(iter(specs)))
    return DefaultSignature(function, {name: spec.dtype for name, spec in specs.items()}, None)


def _parsed_features(graph: Any) -> dict[str, tf.DType]:
    """The op ParseExampleV2 has its keys as its third to fifth inputs, and their types as attributes."""
    features: dict[str, tf.DType] = {}
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        by_name = {node.name: node for node in nodes}
        for node in (node for node in nodes if node.op == "ParseExampleV2"):
            for keys, types in zip(node.input[2:5], ("sparse_types", "Tdense", "ragged_value_types"), strict=True):
                names = tf.make_ndarray(by_name[keys.partition(":")[0]].attr["value"].tensor)
                features |= dict(
                    zip(map(bytes.decode, names), map(tf.as_dtype, node.attr[types].list.type), strict=True)
                )
    return features
