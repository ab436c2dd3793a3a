"""Rows as the inputs of a network: their passage into a graph, and the encoding of their numbers."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SlotTensors, SparseSlot

LARGEST = 1e30  # stands for infinity; differences stay finite in float32


def categorical_slots(layout: SlotLayout) -> dict[str, SparseSlot]:
    """Returns the slots that hold ids, by name: categories, lists and weighted lists."""
    numbers = set(layout.numbers)
    slots = sorted(layout.sparse_floats + layout.sparse_ints, key=lambda slot: slot.name)
    return {slot.name: slot for slot in slots if slot.name not in numbers}


def slot_arrays(rows: SlotRows) -> tuple[Any, ...]:
    """Returns the rows as arguments of a `tf.function` with the signature `slot_signature`."""
    sparse = []
    for slot in rows.sparse_floats + rows.sparse_ints:
        lengths = np.diff(slot.offsets)
        entry_rows = np.repeat(np.arange(len(rows)), lengths)
        position_in_row = np.arange(len(entry_rows)) - slot.offsets[entry_rows]
        indices = np.stack([entry_rows, position_in_row], 1)  # [entries, 2]
        shape = np.array([len(rows), lengths.max(initial=0)])
        sparse.append((indices, slot.ids.astype(np.int64), shape))
    return rows.dense, tuple(sparse), tuple(slot.values for slot in rows.sparse_floats)


def slot_signature(layout: SlotLayout) -> tuple[Any, ...]:
    """Returns the `TensorSpec`s of `slot_arrays`, for any number of rows.

    They are the dense matrix; the indices, ids and shape of each sparse slot; and the values of each sparse float.
    """
    sparse_parts = tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([2], tf.int64)
    return (
        tf.TensorSpec([None, len(layout.dense)]),
        tuple(sparse_parts for _ in layout.sparse_floats + layout.sparse_ints),
        tuple(tf.TensorSpec([None]) for _ in layout.sparse_floats),
    )


def slot_tensors(layout: SlotLayout, arrays: tuple[Any, ...]) -> SlotTensors:
    """Turns what `slot_arrays` gave into slots by name, inside the graph."""
    dense, sparse, values = arrays
    slots = layout.sparse_floats + layout.sparse_ints
    ids = {slot.name: tf.SparseTensor(*parts) for slot, parts in zip(slots, sparse, strict=True)}
    return SlotTensors(
        tf.shape(dense)[0],
        dict(zip(layout.dense, tf.unstack(dense, axis=1) if layout.dense else [], strict=True)),
        {
            slot.name: (ids[slot.name], ids[slot.name].with_values(slot_values))
            for slot, slot_values in zip(layout.sparse_floats, values, strict=True)
        },
        {slot.name: ids[slot.name] for slot in layout.sparse_ints},
    )


def rows_arguments(rows: LabelledRows) -> tuple[Any, ...]:
    """Returns the slots, labels and weights, as arguments of a `tf.function` with `rows_signature`."""
    weights = np.ones(len(rows), np.float32) if rows.weights is None else rows.weights
    return slot_arrays(rows.slots), rows.labels.astype(np.float32), weights


def rows_signature(layout: SlotLayout) -> tuple[Any, ...]:
    """Returns the `TensorSpec`s of `rows_arguments`."""
    return slot_signature(layout), tf.TensorSpec([None]), tf.TensorSpec([None])


class NumberEncoding(NamedTuple):
    """Numeric columns as a soft z-score and piecewise-linear bins (Gorishniy, Rubachev and Babenko 2022).

    A column x gives asinh((x − centre)/scale), a flag if x is missing, and the share of each bin below x.

    The bins let a layer bend at any quantile. The z-score keeps growing beyond the training range, which is how
    a posterior can tell that a value is far out. A missing value sets the column's other inputs to their means.
    """

    centre: np.ndarray  # [columns]
    scale: np.ndarray  # [columns]
    column: np.ndarray  # [bins], int32: the column that each bin is of
    low: np.ndarray  # [bins]: its lower edge
    width: np.ndarray  # [bins]
    mean_fill: np.ndarray  # [bins]: the mean over the training rows of the share of it that lies below x

    @property
    def size(self) -> int:
        """The number of inputs that the columns become."""
        return 2 * len(self.centre) + len(self.column)

    def __call__(self, numbers: tf.Tensor) -> tf.Tensor:
        """Encodes `[rows, columns]` as `[rows, size]`: the flags, then the z-scores, then the bins."""
        is_missing = tf.math.is_nan(numbers)
        present = 1 - tf.cast(is_missing, tf.float32)
        numbers = tf.clip_by_value(tf.where(is_missing, self.centre, numbers), -LARGEST, LARGEST)
        scores = tf.asinh(tf.clip_by_value((numbers - self.centre) / self.scale, -1e3, 1e3))
        number_of_bin = tf.gather(numbers, self.column, axis=1)  # [rows, bins]
        fill = tf.clip_by_value((number_of_bin - self.low) / self.width, 0, 1)
        centred_fill = (fill - self.mean_fill) * tf.gather(present, self.column, axis=1)
        return tf.concat([1 - present, scores, centred_fill], 1)

    def bin_starts(self, column: int) -> np.ndarray:
        """Returns the lower edges of a column's bins, in rising order."""
        return self.low[self.column == column]


def fit_encoding(sample: np.ndarray) -> NumberEncoding:
    """Chooses each column's centre, scale and bins from a sample, `[rows, columns]`, with NaN for missing values."""
    # A wide table gets fewer bins for a column, so that the first layer has about 1,024 such inputs at most.
    max_bins = int(np.clip(1024 // max(1, sample.shape[1]), 2, 32))
    centres, scales = [], []
    bin_columns: list[int] = []
    lows: list[float] = []
    widths: list[float] = []
    mean_fills: list[float] = []
    for index, column in enumerate(sample.T):
        finite = column[np.abs(column) < LARGEST].astype(np.float64)
        values, counts = np.unique(finite if len(finite) else [0.0], return_counts=True)
        edges = _quantile_edges(values, counts, max_bins)
        low, width = edges[:-1], np.maximum(np.diff(edges), 1e-30)
        fill = np.clip((values - low[:, None]) / width[:, None], 0, 1)  # [bins, distinct values]
        bin_columns += [index] * len(low)
        lows.extend(low)
        widths.extend(width)
        mean_fills.extend(fill @ counts / counts.sum())
        # Outliers would set a plain standard deviation.
        winsorized = np.clip(finite, *np.quantile(finite, [0.01, 0.99])) if len(finite) else values
        centres.append(winsorized.mean())
        # A column that is constant but for its outliers takes its scale from them, and a constant one gets 1.
        scales.append(next(scale for scale in (winsorized.std(), values.std(), 1.0) if scale > 1e-30))
    return NumberEncoding(
        centre=np.array(centres, np.float32),
        scale=np.array(scales, np.float32),
        column=np.array(bin_columns, np.int32),
        low=np.array(lows, np.float32),
        width=np.array(widths, np.float32),
        mean_fill=np.array(mean_fills, np.float32),
    )


def _quantile_edges(values: np.ndarray, counts: np.ndarray, max_bins: int) -> np.ndarray:
    """Returns the edges of bins with about equally many rows, from the sorted distinct values and their counts."""
    # A value that fills most rows, such as a zero, must not use up the bins.
    capped_counts = np.minimum(counts, counts.sum() / max_bins)
    cumulative = np.cumsum(capped_counts)
    quantiles = values[np.searchsorted(cumulative, cumulative[-1] * np.arange(max_bins) / max_bins)]
    return np.unique(np.append(quantiles, values[-1]))
