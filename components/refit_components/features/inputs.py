"""A model's raw inputs as tensors: from Arrow, from tf.Examples, and as a signature.

A number is float32 `[rows]`, or float64 if its column has a centre, with NaN for missing. A category, text or
timestamp is a string `[rows]`, with "" for missing, and so is a list that has a separator. Other lists and vectors are
`[rows, items]`, padded as if missing.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.cells import as_text, is_list, joined, lengths, map_items, numeric_markers, substitute
from refit_components.data.values.convert import VECTOR_BRACKETS, VECTOR_SEPARATOR
from refit_components.features import ops
from refit_components.features.feature_types import feature_of


def input_names(columns: Sequence[Column]) -> dict[str, str]:
    """Returns each column's name in a signature: its own, with `_` for each character that TensorFlow refuses there."""
    return _input_names(tuple(column.name for column in columns))


@functools.lru_cache(maxsize=8)  # every request asks
def _input_names(columns: tuple[str, ...]) -> dict[str, str]:
    def inner(name: str) -> str:
        """Returns TensorFlow's own spelling of an argument, which must be unique too."""
        return re.sub(r"\W", "_", name.lower() if name[0].isalpha() else f"tensor_{name.lower()}")

    wanted = {column: re.sub(r"^(?=[_-])", "x", re.sub(r"[^A-Za-z0-9_.-]", "_", column)) for column in columns}
    names, taken = {}, {"self"}
    # Names that needed no change choose first, so that they keep their spelling.
    for column, name in sorted(wanted.items(), key=lambda pair: (pair[0] != pair[1], pair[0])):
        while inner(name) in taken:
            name += "_"
        names[column] = name
        taken.add(inner(name))
    return names


def input_specs(columns: Sequence[Column]) -> dict[str, tf.TensorSpec]:
    """Returns the signature of these columns, by input name."""
    names = input_names(columns)
    return {
        names[one.name]: tf.TensorSpec(
            [None, one.column.width] if one.is_padded else [None], one.dtype, names[one.name]
        )
        for one in map(feature_of, columns)
    }


def from_arrow(table: pa.Table, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Converts typed columns to raw tensors, by input name."""
    names = input_names(columns)
    return {names[column.name]: raw_tensor(joined(table.column(column.name)), column) for column in columns}


def raw_tensor(cells: pa.Array, column: Column) -> tf.Tensor:
    """Converts one typed column to its raw tensor."""
    cells, feature = _unreplaced(cells, column), feature_of(column)
    if feature.is_padded:
        counts = lengths(cells)
        width = column.width or int(counts.max(initial=1))
        shape = (len(cells), width)
        values = np.full(shape, np.nan, np.float32) if feature.is_float else np.full(shape, "", object)
        values[np.arange(width) < counts[:, None]] = cells.flatten().to_numpy(False)
        return tf.constant(values, feature.dtype)
    if feature.is_float:
        return tf.constant(cells.to_numpy(False), feature.dtype)
    return ops.string_tensor(pc.binary_join(cells, column.separator) if column.separator else cells)


def by_column(table: pa.Table, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Converts typed columns to raw tensors, by column name."""
    return {column.name: tensor for column, tensor in zip(columns, from_arrow(table, columns).values(), strict=True)}


def _unreplaced(cells: pa.Array, column: Column) -> pa.Array:
    """Undoes those replacements whose results the graph would replace again.

    Under `{a: b, b: c}` the graph would read a typed `b` as `c`, so it gets the `a` that this came from.
    """
    sources = {new: old for old, new in column.replace.items() if new != old and new in column.replace}
    if not sources or column.type in ("vector", "timestamp"):
        return cells

    def undo(values: pa.Array) -> pa.Array:
        texts = as_text(values)
        return substitute(texts, texts, list(sources), list(sources.values()))

    if column.type == "number":
        sources = {new: old for new, old in sources.items() if numeric_markers([old])}
        return undo(cells).cast(cells.type)
    return map_items(cells, undo) if is_list(cells) else undo(cells)


def from_examples(serialized: tf.Tensor, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Parses just these columns of tf.Examples into raw tensors, by column name. Any feature may be absent or empty."""
    dtypes = {"float": tf.float32, "int64": tf.int64, "bytes": tf.string}
    specs = {
        column.name: tf.io.RaggedFeature(
            dtypes[column.feature_dtype or ("float" if feature_of(column).is_float else "bytes")]
        )
        for column in columns
    }
    parsed = tf.io.parse_example(serialized, specs) if specs else {}
    numbers = [column.name for column in columns if column.type == "number" and parsed[column.name].dtype == tf.float32]
    firsts = dict(zip(numbers, _first_numbers([parsed[name] for name in numbers]), strict=True))
    return {
        c.name: tf.cast(firsts[c.name], feature_of(c).dtype) if c.name in firsts else _shaped(parsed[c.name], c)
        for c in columns
    }


def _first_numbers(features: Sequence[tf.RaggedTensor]) -> list[tf.Tensor]:
    """Returns, of each feature, every row's first value or NaN.

    Saving and loading a model cost by the op, so all the features share a few.
    """
    if not features:
        return []
    # All values lie end to end behind one NaN, at which the rows without a value point.
    values = tf.concat([[np.nan], *(feature.values for feature in features)], 0)
    splits = tf.stack([feature.row_splits for feature in features])  # [features, rows + 1]
    starts = 1 + splits[:, :-1] + tf.cumsum(splits[:, -1:], exclusive=True)
    return list(tf.unstack(tf.gather(values, tf.where(splits[:, 1:] > splits[:, :-1], starts, 0)), len(features)))


def _shaped(values: Any, column: Column) -> tf.Tensor:
    """Converts a parsed feature, [rows, (values)] in the tf.Example's own type, to its column's raw tensor."""
    feature = feature_of(column)
    if values.dtype == tf.string and feature.is_float:
        texts = values.with_values(ops.trimmed(values.values))
        if column.type == "vector":  # an item may be a whole cell
            separator = re.escape(column.separator) if column.separator else VECTOR_SEPARATOR
            spaced = tf.strings.regex_replace(texts, f"{separator}|[{re.escape(VECTOR_BRACKETS)}]", " ")
            texts = tf.strings.split(spaced.with_row_splits_dtype(tf.int64)).merge_dims(1, 2)
            column = column.model_copy(update={"decimal": "."})
        values = texts.with_values(tf.cast(ops.parse_numbers(texts.values, column), feature.dtype))
    elif feature.is_float:
        values = tf.cast(values, feature.dtype)
    elif values.dtype != tf.string:
        texts = ops.as_text(values.values)
        for marker in numeric_markers(column.missing):  # such as -999.0, which the text would not match
            texts = tf.where(tf.cast(values.values, tf.float64) == marker, "", texts)
        values = values.with_values(texts)
    gap = np.nan if feature.is_float else ""
    if feature.is_padded:
        return values.to_tensor(gap, shape=[None, column.width])
    if column.separator:
        return tf.strings.reduce_join(values.to_tensor(gap), axis=1, separator=column.separator)
    return values.to_tensor(gap, shape=[None, 1])[:, 0]


def failure_reason(error: tf.errors.OpError) -> str:
    """Returns why a graph refused its inputs, without TensorFlow's list of nodes."""
    reason = [line.strip() for line in error.message.splitlines() if line.strip() and "[[" not in line][-1]
    return str(re.sub(r"^assertion failed: \[(.*)\]$", r"\1", reason)).replace("\\'", "'")[:300]
