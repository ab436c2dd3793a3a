"""Sums of packed pairs by bin, for each node and channel."""

import numpy as np

from refit_models.gbdt.binned import FIRST_BIN, NARROW, TOTAL, BinLayout
from refit_models.gbdt.features import CODES
from refit_models.gbdt.kernels import Workers, inlined, kernel, prefetch
from refit_models.gbdt.partition import Partition
from refit_models.group import Group

_AHEAD = 8  # rows; about one trip to memory


class Histograms:
    """A pool of histograms, used again by each tree. Callers name its lines."""

    def __init__(self, layout: BinLayout, workers: Workers) -> None:
        self.pool = np.empty((0, layout.bins), np.int64)
        self._spares = np.empty((workers.threads, layout.bins), np.int64)
        self._layout, self._workers = layout, workers

    def reserve(self, lines: int) -> None:
        if lines > len(self.pool):
            pool = np.empty((2 * lines, self.pool.shape[1]), np.int64)  # pages count only once they are written
            pool[: len(self.pool)] = self.pool
            self.pool = pool

    def add(
        self,
        lines: np.ndarray,
        nodes: np.ndarray,
        channels: np.ndarray,
        partition: Partition,
        pairs: np.ndarray,
        clear: bool,
    ) -> None:
        """Adds the pairs `channels[n, c]` of the rows in `nodes[n]` to `lines[n, c]`, emptied first if `clear`."""
        rows, bounds = partition.rows, partition.bounds[nodes]
        counts = (bounds[..., 1] - bounds[..., 0]).sum(1)
        total = int(counts.sum()) * lines.shape[1]

        def run(part: int, parts: int) -> int:
            return _add(
                self.pool, self._spares[part], lines, channels, bounds, counts, partition.order, pairs, rows.by_row,
                rows.layout.stride, rows.row_offsets, rows.row_bins, clear,
                (total + 1) * part // parts, (total + 1) * (part + 1) // parts,
            )  # fmt: skip

        row_cost = 2 + 1.5 * rows.layout.quads + len(rows.row_bins) / len(rows)
        for part, line in enumerate(self._workers.share(run, total * row_cost + 0.2 * lines.size * rows.layout.bins)):
            if line >= 0:
                self.pool[line] += self._spares[part]

    def across(self, group: Group, lines: np.ndarray) -> np.ndarray:
        """These lines added up over the workers, as [*lines.shape, bins]."""
        bins, sums = self._layout.read_bins, np.zeros((*lines.shape, self._layout.bins), np.int64)
        sums[..., bins] = group.sum(self.pool[lines[..., None], bins])
        return sums

    def subtract(self, lines: np.ndarray, others: np.ndarray) -> None:
        """Turns parents into their larger children, by taking off the smaller ones."""
        self._workers.share(
            lambda part, parts: _subtract(self.pool, lines.ravel(), others.ravel(), part, parts),
            0.4 * lines.size * self.pool.shape[1],
        )


@kernel
def _subtract(pool: np.ndarray, lines: np.ndarray, others: np.ndarray, part: int, parts: int) -> None:
    for job in range(len(lines) * part // parts, len(lines) * (part + 1) // parts):
        target, source = pool[lines[job]], pool[others[job]]
        for i in range(len(target)):
            target[i] -= source[i]


@kernel
def _add(
    pool: np.ndarray,
    spare: np.ndarray,
    lines: np.ndarray,
    channels: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray,
    pairs: np.ndarray,
    by_row: np.ndarray,
    stride: int,
    row_offsets: np.ndarray,
    row_bins: np.ndarray,
    clear: bool,
    low: int,
    high: int,
) -> int:
    """Takes the share [low, high) of all jobs' rows in a line.

    A job that another thread began goes to `spare`; the line that it belongs to is returned, or -1.
    All nodes visit a shard before any moves on, because neighbouring rows share cache lines and pages.
    """
    borrowed = -1
    for shard in range(bounds.shape[1]):
        passed = 0
        for node in range(len(lines)):
            for c in range(lines.shape[1]):
                position, count = passed, counts[node]
                passed += count
                if position >= high or (position < low and passed <= low):
                    continue
                histogram = pool[lines[node, c]]
                if position < low:
                    histogram, borrowed = spare, lines[node, c]
                if shard == 0 and (clear or position < low):
                    for i in range(len(histogram)):
                        histogram[i] = 0
                rows = order[bounds[node, shard, 0] : bounds[node, shard, 1]]
                first, last = max(low - position, 0), min(high - position, count)
                rows = rows[len(rows) * first // max(count, 1) : len(rows) * last // max(count, 1)]
                if stride == NARROW:
                    _add_common(histogram, rows, pairs[channels[node, c]], by_row, NARROW)
                else:
                    _add_common(histogram, rows, pairs[channels[node, c]], by_row, CODES)
                if len(row_bins):
                    _add_rare(histogram, rows, pairs[channels[node, c]], row_offsets, row_bins)
    return borrowed


@inlined
def _add_common(histogram: np.ndarray, rows: np.ndarray, pairs: np.ndarray, by_row: np.ndarray, stride: int) -> None:
    """The hot loop. With `stride` a constant and the inner loop unrolled, each bin's address is one instruction."""
    quads, total = by_row.shape[1], 0
    for i in range(len(rows)):
        ahead = np.int64(rows[np.uint64(min(i + _AHEAD, len(rows) - 1))])
        prefetch(by_row, ahead * quads)
        prefetch(by_row, ahead * quads + quads - 1)
        prefetch(pairs, ahead)
        row = rows[i]
        pair = pairs[row]
        total += pair
        for first in range(0, quads, 8):
            words, bins = by_row[row, np.uint64(first) :], histogram[np.uint64(FIRST_BIN + 4 * stride * first) :]
            for quad in range(8):
                if first + quad >= quads:
                    break
                word, start = np.int64(words[quad]), 4 * stride * quad
                bins[start + (word & 255)] += pair
                bins[start + stride + (word >> 8 & 255)] += pair
                bins[start + 2 * stride + (word >> 16 & 255)] += pair
                bins[start + 3 * stride + (word >> 24)] += pair
    histogram[TOTAL] += total


@kernel
def _add_rare(
    histogram: np.ndarray, rows: np.ndarray, pairs: np.ndarray, offsets: np.ndarray, bins: np.ndarray
) -> None:
    for i in range(len(rows)):
        prefetch(bins, offsets[rows[np.uint64(min(i + _AHEAD // 2, len(rows) - 1))]])
        row = rows[i]
        pair = pairs[row]
        for entry in range(offsets[row], offsets[row + 1]):
            histogram[bins[np.uint64(entry)]] += pair
