"""Numbers as inputs of a network: piecewise-linear bins (Gorishniy, Rubachev and Babenko 2022) and a soft z-score."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

LARGEST = 1e30  # stands for infinity; differences stay finite in float32


class NumberEncoding(NamedTuple):
    """A column x gives asinh((x − centre)/scale), a flag if x is missing, and the share of each bin below x.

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
        return 2 * len(self.centre) + len(self.column)

    def __call__(self, numbers: tf.Tensor) -> tf.Tensor:
        """`[rows, columns]` to `[rows, size]`; the flags come first."""
        is_missing = tf.math.is_nan(numbers)
        present = 1 - tf.cast(is_missing, tf.float32)
        numbers = tf.clip_by_value(tf.where(is_missing, self.centre, numbers), -LARGEST, LARGEST)
        scores = tf.asinh(tf.clip_by_value((numbers - self.centre) / self.scale, -1e3, 1e3))
        number_of_bin = tf.gather(numbers, self.column, axis=1)  # [rows, bins]
        fill = tf.clip_by_value((number_of_bin - self.low) / self.width, 0, 1)
        centred_fill = (fill - self.mean_fill) * tf.gather(present, self.column, axis=1)
        return tf.concat([1 - present, scores, centred_fill], 1)

    def bin_starts(self, column: int) -> np.ndarray:
        return self.low[self.column == column]


def fit_encoding(sample: np.ndarray) -> NumberEncoding:
    """From `[rows, columns]`, with NaN for missing values."""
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
    """The edges of bins with about equally many rows, given the sorted distinct values and how often each occurs."""
    # A value that fills most rows, such as a zero, must not use up the bins.
    capped_counts = np.minimum(counts, counts.sum() / max_bins)
    cumulative = np.cumsum(capped_counts)
    quantiles = values[np.searchsorted(cumulative, cumulative[-1] * np.arange(max_bins) / max_bins)]
    return np.unique(np.append(quantiles, values[-1]))
