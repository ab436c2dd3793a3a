"""Runs the analyzers of a user's `preprocessing_fn` on Beam, and finds which outputs of a graph can be slots."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public.tfxio import TensorAdapterConfig

from refit_components.data.examples import read_examples, typed
from refit_components.data.spec import Column
from refit_components.data.values.cells import as_lists
from refit_components.features.feature_types import feature_of, slot_names
from refit_components.features.inputs import by_column
from refit_components.features.plan import SlotPlan
from refit_components.features.preprocessing import TRANSFORM_FN, CleanedColumns, derived_columns, input_specs_of
from refit_components.runtime import progress, user_code
from refit_components.runtime.stages import Workers
from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError


@dataclass(frozen=True)
class _UserFunction:
    """A user's `preprocessing_fn`, with checks of what it returns.

    It pickles without the user's module, which a worker may not have yet.
    """

    reference: str
    carried: tuple[str, ...]
    modules: user_code.UserModules

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self.modules.install()
        function = user_code.resolve(self.reference, "model.preprocessing")
        try:
            outputs = function(dict(inputs))
        except Exception as error:
            raise user_code.explained(error) or error from None
        if not isinstance(outputs, Mapping) or not all(map(tf.is_tensor, outputs.values())):
            raise InputError(f"model.preprocessing: {self.reference} must return a dict of tensors.")
        passed_on = [name for name in self.carried if outputs.get(name) is inputs[name]]
        if changed := set(self.carried).intersection(outputs).difference(passed_on):
            raise InputError(
                f"model.preprocessing changes {min(changed)!r}, but the label and the weight are taken from the data "
                "as they are. Leave that output out, and change the data, or use data.replace."
            )
        return {name: _in_tft_types(values) for name, values in outputs.items() if name not in passed_on}


def _in_tft_types(values: Any) -> Any:
    """Casts an output to string, int64 or float32, the only types that tf.Transform takes. A flag becomes a number."""
    if values.dtype in (tf.string, tf.int64):
        return values
    return tf.cast(values, tf.int64 if values.dtype.is_integer else tf.float32)


def analyze(
    reference: str, plan: SlotPlan, carried: Sequence[str], files: Sequence[str], target: Path, workers: Workers
) -> None:
    """Runs the analyzers of the function `reference` over the files, and writes the resulting graph to `target`.

    The function gets the `carried` columns too, the label and the weight, for analyzers that take them.
    """
    columns = [*plan.features, *map(plan.table.__getitem__, carried)]
    function = _UserFunction(reference, tuple(carried), user_code.UserModules.installed())
    with workers.tensorflow_pipeline() as (options, scratch):
        with beam.Pipeline(options=options) as pipeline, tft_beam.Context(f"{scratch}/temporary"):
            read = functools.partial(_batches, columns, plan.limits)
            batches = pipeline | "Files" >> beam.Create(files) | "Read" >> beam.FlatMap(lambda path: read(path))
            graph = (batches, _adapter(columns)) | "Analyze" >> tft_beam.AnalyzeDataset(lambda rows: function(rows))
            _ = graph | "Write" >> tft_beam.WriteTransformFn(f"{scratch}/graph")
        Store(f"{scratch}/graph").download("", target)


def _batches(columns: Sequence[Column], limits: Mapping[str, float], path: str) -> Iterator[pa.RecordBatch]:
    """Yields a file's rows, cleaned by the ops that will clean a request, so that the analyzers see what the graph
    will.
    """
    clean, schema = CleanedColumns(columns, limits), _adapter(columns).arrow_schema
    for table in read_examples(path, [column.name for column in columns]):
        cleaned = clean(by_column(typed(table, columns), columns))
        yield pa.RecordBatch.from_arrays([_as_lists(cleaned[name]) for name in schema.names], schema=schema)


def _as_lists(values: Any) -> pa.Array:
    if isinstance(values, tf.RaggedTensor):
        flat, counts = values.values.numpy(), values.row_lengths().numpy()
    else:
        flat, counts = values.numpy().ravel(), np.full(len(values), values.shape[1:].num_elements())
    return as_lists(pa.array(flat, pa.large_binary() if values.dtype == tf.string else pa.float32()), counts)


def _adapter(columns: Sequence[Column]) -> TensorAdapterConfig:
    """Tells tf.Transform how to turn the Arrow batches of `_batches` into tensors."""
    specs = {name: spec for column in columns for name, spec in feature_of(column).cleaned_specs().items()}
    fields, tensors = [], {}
    for name, spec in specs.items():
        fields.append((name, pa.large_list(pa.large_binary() if spec.dtype == tf.string else pa.float32())))
        tensors[name] = tensor = schema_pb2.TensorRepresentation()
        if isinstance(spec, tf.RaggedTensorSpec):
            tensor.varlen_sparse_tensor.column_name = name
            continue
        tensor.dense_tensor.column_name = name
        for size in spec.shape[1:]:
            tensor.dense_tensor.shape.dim.add(size=size)
    return TensorAdapterConfig(pa.schema(fields), tensors)


def servable_outputs(folder: Path, plan: SlotPlan, carried: Sequence[str]) -> list[Column]:
    """Returns the graph's outputs that follow from the features alone, as columns. A request has no label."""
    graph = tf.saved_model.load(str(folder / TRANSFORM_FN))
    if not hasattr(graph, "transform_fn"):
        raise InputError("Slots cannot take a graph that Transform wrote with force_tf_compat_v1.")
    given = {name for column in plan.features for name in (column.name, *slot_names(column))}
    specs, written = input_specs_of(graph), tft.TFTransformOutput(str(folder))
    layer = written.transform_features_layer()
    # Given only some inputs, the layer returns only the outputs that need no others.
    traced = tf.function(layer).get_concrete_function({name: specs[name] for name in specs if name in given})
    outputs = {name: tf.type_spec_from_value(values) for name, values in traced.structured_outputs.items()}
    if unserved := sorted(graph.transform_fn.structured_outputs.keys() - outputs.keys() - set(carried)):
        progress.warn(
            f"Left out of the slots: {', '.join(map(repr, unserved))}, computed from the label or from another column "
            "that is no feature."
        )
    if not outputs:
        raise InputError("No output of the preprocessing follows from the features alone.")
    categorical = [one.name for one in written.transformed_metadata.schema.feature if one.int_domain.is_categorical]
    return derived_columns(outputs, categorical, (one.name for one in plan.features if one.type == "number"))
