"""Numbers as inputs of a network: piecewise-linear bins (Gorishniy, Rubachev and Babenko 2022) and a soft z-score."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

LARGEST = 1e30  # stands for infinity; differences stay finite in float32


class NumberEncoding(NamedTuple):
    """A column x gives asinh((x − centre)/scale), a flag for a gap, and for each bin how much of it lies below x.

    The bins let a layer bend at any quantile. The z-score keeps growing beyond the training range, which is how
    a posterior can tell that a value is far out. A gap sets the column's other inputs to their means.
    """

    centre: np.ndarray  # [columns]
    scale: np.ndarray
    column: np.ndarray  # [bins], int32
    low: np.ndarray
    width: np.ndarray
    mean_fill: np.ndarray

    @property
    def size(self) -> int:
        return 2 * len(self.centre) + len(self.column)

    def __call__(self, numbers: tf.Tensor) -> tf.Tensor:
        """`[rows, columns]` to `[rows, size]`; the flags come first."""
        gaps = tf.math.is_nan(numbers)
        present = 1 - tf.cast(gaps, tf.float32)
        numbers = tf.clip_by_value(tf.where(gaps, self.centre, numbers), -LARGEST, LARGEST)
        scores = tf.asinh(tf.clip_by_value((numbers - self.centre) / self.scale, -1e3, 1e3))
        fill = tf.clip_by_value((tf.gather(numbers, self.column, axis=1) - self.low) / self.width, 0, 1)
        return tf.concat([1 - present, scores, (fill - self.mean_fill) * tf.gather(present, self.column, axis=1)], 1)

    def bin_starts(self, column: int) -> np.ndarray:
        return self.low[self.column == column]


def fit_encoding(sample: np.ndarray) -> NumberEncoding:
    """From `[rows, columns]`, with NaN for gaps."""
    bins = int(np.clip(1024 // max(1, sample.shape[1]), 2, 32))
    centres, scales, parts = [], [], [np.zeros((4, 0))]
    for index, column in enumerate(sample.T):
        finite = column[np.abs(column) < LARGEST].astype(np.float64)
        values, counts = np.unique(finite if len(finite) else [0.0], return_counts=True)
        # A value that fills most rows, such as a zero, must not use up the bins.
        mass = np.cumsum(np.minimum(counts, counts.sum() / bins))
        edges = np.unique(np.append(values[np.searchsorted(mass, mass[-1] * np.arange(bins) / bins)], values[-1]))
        low, width = edges[:-1], np.maximum(np.diff(edges), 1e-30)
        fill = np.clip((values - low[:, None]) / width[:, None], 0, 1) @ counts / counts.sum()
        parts.append(np.stack([np.full(len(low), index), low, width, fill]))
        # Outliers would set a plain standard deviation.
        inner = np.clip(finite, *np.quantile(finite, [0.01, 0.99])) if len(finite) else values
        centres.append(inner.mean())
        scales.append(next(scale for scale in (inner.std(), values.std(), 1.0) if scale > 1e-30))
    columns, *rest = np.concatenate(parts, axis=1).astype(np.float32)
    return NumberEncoding(np.array(centres, np.float32), np.array(scales, np.float32), columns.astype(np.int32), *rest)
