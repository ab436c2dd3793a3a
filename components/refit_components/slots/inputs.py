"""A model's raw inputs as tensors: from Arrow, from tf.Examples, and as a signature.

A number is float32 `[rows]`, with NaN for missing. A category or a timestamp is a string `[rows]`, with "" for
missing, and so is a list that has a separator. Other lists and vectors are `[rows, items]`, padded as if missing.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.cells import lengths


def input_names(columns: Sequence[Column]) -> dict[str, str]:
    """Each column's name in a signature: its own, with `_` for each character that TensorFlow refuses there."""

    def inner(name: str) -> str:
        """TensorFlow's own spelling of an argument, which must be unique too."""
        return re.sub(r"\W", "_", name.lower() if name[0].isalpha() else f"tensor_{name.lower()}")

    wanted = {
        column.name: re.sub(r"^(?=[_-])", "x", re.sub(r"[^A-Za-z0-9_.-]", "_", column.name)) for column in columns
    }
    names, taken = {}, {"self"}
    for column, name in sorted(wanted.items(), key=lambda pair: (pair[0] != pair[1], pair[0])):
        while inner(name) in taken:
            name += "_"
        names[column] = name
        taken.add(inner(name))
    return names


def _is_float(column: Column) -> bool:
    return column.type in ("number", "vector")


def _is_padded(column: Column) -> bool:
    return column.type == "vector" or (column.type in ("list", "weighted") and not column.separator)


def input_specs(columns: Sequence[Column]) -> dict[str, tf.TensorSpec]:
    """By input name."""
    names = input_names(columns)
    return {
        names[column.name]: tf.TensorSpec(
            [None, column.width] if _is_padded(column) else [None],
            tf.float32 if _is_float(column) else tf.string,
            name=names[column.name],
        )
        for column in columns
    }


def from_arrow(table: pa.Table, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Typed columns as tensors, by input name."""
    names, tensors = input_names(columns), {}
    for column in columns:
        cells = table[column.name].combine_chunks()
        if _is_padded(column):
            counts = lengths(cells)
            width = column.width or int(counts.max(initial=1))
            values = (
                np.full((len(cells), width), np.nan, np.float32)
                if _is_float(column)
                else np.full((len(cells), width), "", object)
            )
            values[np.arange(width) < counts[:, None]] = cells.flatten().to_numpy(False)
            tensor = tf.constant(values, tf.float32 if _is_float(column) else tf.string)
        elif _is_float(column):
            tensor = tf.constant(cells.to_numpy(False), tf.float32)
        else:
            tensor = string_tensor(pc.binary_join(cells, column.separator) if column.separator else cells)
        tensors[names[column.name]] = tensor
    return tensors


def string_tensor(cells: pa.Array) -> tf.Tensor:
    """With "" for null. Only the distinct values pass through Python."""
    encoded = cells.fill_null("").dictionary_encode()
    return tf.gather(tf.constant(encoded.dictionary.to_numpy(False), tf.string), encoded.indices.to_numpy())


def from_examples(serialized: tf.Tensor, columns: Sequence[Column]) -> dict[str, tf.Tensor]:
    """Parses just these columns, by column name. Any feature may be absent or empty."""
    dtypes = {"float": tf.float32, "int64": tf.int64, "bytes": tf.string}
    specs = {
        column.name: tf.io.RaggedFeature(dtypes[column.feature_dtype or ("float" if _is_float(column) else "bytes")])
        for column in columns
    }
    parsed = tf.io.parse_example(serialized, specs) if specs else {}
    return {column.name: _shaped(parsed[column.name], column) for column in columns}


def _shaped(values: Any, column: Column) -> tf.Tensor:
    if _is_float(column):
        values = tf.strings.to_number(values) if values.dtype == tf.string else tf.cast(values, tf.float32)
    elif values.dtype != tf.string:
        values = tf.strings.as_string(tf.cast(values, tf.int64))
    gap = np.nan if _is_float(column) else ""
    if _is_padded(column):
        return values.to_tensor(gap, shape=[None, column.width])
    if column.separator:
        return tf.strings.reduce_join(values.to_tensor(gap), axis=1, separator=column.separator)
    return values.to_tensor(gap, shape=[None, 1])[:, 0]
