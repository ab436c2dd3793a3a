"""A tf.Transform graph between the raw columns and the slots: the user's `preprocessing_fn`, or a stock Transform's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.features.feature_types import feature_of
from refit_components.features.ops import IdEntries, IdTable, trimmed
from refit_components.features.plan import PREPROCESSING, SlotPlan

TRANSFORM_FN = "transform_fn"


class Preprocessing(tf.Module):
    """The ops that turn raw columns into derived ones, both in the form that `features.inputs` describes.

    `folder` is the one that holds the plan.
    """

    def __init__(self, folder: Path, plan: SlotPlan) -> None:
        super().__init__()
        self._graph = tf.saved_model.load(str(folder / PREPROCESSING / TRANSFORM_FN))
        self._features, self._derived = CleanedColumns(plan.features, plan.limits), tuple(plan.slot_columns)

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        given = self._features(inputs)
        rows = tf.shape(next(iter(inputs.values())), tf.int64)[0]
        specs = input_specs_of(self._graph)
        outputs = self._graph.transform_fn({name: _fitted(given.get(name), specs[name], rows) for name in specs})
        return {one.name: _as_column(one.name, outputs[one.name], one.type) for one in self._derived}


class CleanedColumns(tf.Module):
    """The ops that turn raw tensors into what a `preprocessing_fn` gets.

    Missing markers, replacements and spellings are applied. A list is ragged, a timestamp comes with its parts, and the
    rest is dense.
    """

    def __init__(self, columns: Sequence[Column], limits: Mapping[str, float]) -> None:
        super().__init__()
        self._columns, self._limits = tuple(columns), tuple(limits.items())
        self._spellings = [
            IdTable(IdEntries.of(column, list(column.spellings))) if column.spellings else None for column in columns
        ]

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        for column, spellings in zip(self._columns, self._spellings, strict=True):
            raw, name = inputs[column.name], column.name
            cleaned |= feature_of(column).cleaned(raw, dict(self._limits))
            if spellings is not None:
                # The usual spellings serve as a vocabulary. A value that is not among them stays as it is.
                ids = spellings.lookup(trimmed(raw))
                usual = tf.gather(list(column.spellings), tf.clip_by_value(ids, 0, len(column.spellings) - 1))
                cleaned[name] = tf.where((ids >= 0) & (ids < len(column.spellings)), usual, cleaned[name])
        return cleaned


def input_specs_of(graph: Any) -> dict[str, tf.TypeSpec]:
    """Returns the inputs that a loaded tf.Transform graph takes."""
    (specs,), _ = graph.transform_fn.structured_input_signature
    return dict(specs)


def _gap(dtype: tf.DType) -> Any:
    return "" if dtype == tf.string else np.nan if dtype.is_floating else 0


def _fitted(values: Any, spec: Any, rows: tf.Tensor) -> Any:
    """Converts a cleaned column to the graph's `spec` of it. One that is not given, such as the label, is all gaps."""
    dtype, is_dense = spec.dtype, isinstance(spec, tf.TensorSpec)
    if values is None:
        values = tf.fill([rows], "")
    if not isinstance(values, tf.RaggedTensor):
        cells = values if values.shape.rank == 2 else values[:, None]
        present = cells != "" if cells.dtype == tf.string else ~tf.math.is_nan(cells)
        # A dense vector keeps its gaps, or its later items would move up.
        values = tf.ragged.boolean_mask(cells, present | (is_dense and cells.shape[1] != 1))
    if values.dtype == tf.string and dtype != tf.string:
        values = values.with_values(tf.strings.to_number(values.values, dtype))
    values = tf.cast(values, dtype) if dtype != tf.string else values
    if is_dense:
        padded = values.to_tensor(_gap(dtype), shape=[None, spec.shape[1:].num_elements()])
        return tf.reshape(padded, [-1, *spec.shape[1:]])
    return values.to_sparse() if isinstance(spec, tf.SparseTensorSpec) else values.with_row_splits_dtype(tf.int64)


def _as_column(name: str, values: Any, kind: str) -> tf.Tensor:
    """Converts an output of the graph, whether dense, sparse or ragged, to the raw tensor of a column of this kind."""
    is_numeric = kind in ("number", "vector")

    def converted(flat: tf.Tensor) -> tf.Tensor:
        if is_numeric:
            return tf.cast(flat, tf.float32)
        return flat if flat.dtype == tf.string else tf.strings.as_string(flat)

    if isinstance(values, tf.Tensor):
        width = values.shape[1:].num_elements()
        cells = tf.reshape(converted(values), [tf.shape(values)[0], width or -1])
    else:
        if isinstance(values, tf.SparseTensor):
            values = tf.RaggedTensor.from_value_rowids(values.values, values.indices[:, 0], values.dense_shape[0])
        values = values.merge_dims(1, -1)
        cells = values.with_values(converted(values.values)).to_tensor(np.nan if is_numeric else "")
        # One more column of gaps, so that there is a first one even if every row is empty.
        cells = tf.concat([cells, tf.fill([tf.shape(cells)[0], 1], np.nan if is_numeric else "")], 1)
        if is_numeric:
            said = f"The preprocessing output {name!r} has several numbers in a row. Make it dense, of a fixed width."
            with tf.control_dependencies([tf.debugging.Assert(tf.shape(cells)[1] <= 2, [said])]):
                cells = tf.identity(cells)
    return cells[:, 0] if kind in ("number", "category") else cells


def derived_columns(outputs: Mapping[str, Any], categorical: Iterable[str], numbers: Iterable[str]) -> list[Column]:
    """Returns a column for each of the outputs' specs. Floats are numbers, and strings and integers are ids.

    Integers that keep the name of a raw column of `numbers` stay numbers, unless tf.Transform calls them `categorical`.
    """
    columns, quantities = [], set(numbers).difference(categorical)
    for name, spec in sorted(outputs.items()):
        width = spec.shape[1:].num_elements() if isinstance(spec, tf.TensorSpec) else None
        if spec.dtype.is_floating or (spec.dtype.is_integer and name in quantities):
            is_vector = width not in (None, 1)
            columns.append(
                Column(name=name, type="vector" if is_vector else "number", width=width if is_vector else None)
            )
        else:
            columns.append(Column(name=name, type="category" if width == 1 else "list"))
    return columns
