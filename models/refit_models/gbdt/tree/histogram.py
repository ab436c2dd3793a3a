"""Sums of packed pairs by bin, for each node and channel."""

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.gbdt.data.binned_rows import FIRST_BIN, NARROW_STRIDE, PACKED, TOTAL, BinLayout
from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.parallel import ThreadPool, equal_part, inlined, kernel, prefetch
from refit_models.gbdt.tree.partition import RowPartition, count_rows

_PREFETCH_ROWS = 8  # about one trip to memory


class HistogramPool:
    """Histograms that each tree uses again. `pool` is int64 [histograms, bins], and an id is a place in it."""

    def __init__(self, layout: BinLayout, thread_pool: ThreadPool) -> None:
        self.pool = np.empty((0, layout.bins), np.int64)
        self._spares = np.empty((thread_pool.size, layout.bins), np.int64)
        self._layout, self._thread_pool = layout, thread_pool

    def reserve(self, count: int) -> None:
        if count > len(self.pool):
            pool = np.empty((2 * count, self.pool.shape[1]), np.int64)  # pages count only once they are written
            pool[: len(self.pool)] = self.pool
            self.pool = pool

    def add(
        self,
        histogram_ids: np.ndarray,
        nodes: np.ndarray,
        channels: np.ndarray,
        partition: RowPartition,
        pairs: np.ndarray,
        clear: bool,
    ) -> None:
        """Adds `pairs[channels[n, c]]` of the rows in `nodes[n]` to `histogram_ids[n, c]`, emptied first if `clear`.

        `histogram_ids` and `channels` are [nodes, channels of a tree], and `pairs` is int64 [all channels, rows].
        """
        rows, bounds = partition.rows, partition.bounds[nodes]
        row_counts = count_rows(bounds)
        additions = int(row_counts.sum()) * histogram_ids.shape[1]

        def run(part: int, parts: int) -> int:
            own = equal_part(additions + 1, part, parts)  # one more, so that an empty last node is in a part too
            return add_rows(
                self.pool, self._spares[part], histogram_ids, channels, bounds, row_counts, partition.order, pairs,
                rows.by_row, rows.layout.stride, rows.layout.column_starts, rows.row_offsets, rows.row_bins, clear,
                own.start, own.stop,
            )  # fmt: skip

        row_nanoseconds = 2 + 1.5 * rows.layout.words_per_row + len(rows.row_bins) / len(rows)
        clearing_nanoseconds = 0.2 * histogram_ids.size * rows.layout.bins
        spare_owners = self._thread_pool.run_parts(run, additions * row_nanoseconds + clearing_nanoseconds)
        for part, histogram_id in enumerate(spare_owners):
            if histogram_id >= 0:
                self.pool[histogram_id] += self._spares[part]

    def all_reduce(self, group: Group, histogram_ids: np.ndarray) -> np.ndarray:
        """These histograms added up over the workers, as [*histogram_ids.shape, bins]."""
        bins = self._layout.read_bins
        sums = np.zeros((*histogram_ids.shape, self._layout.bins), np.int64)
        sums[..., bins] = group.all_reduce(self.pool[histogram_ids[..., None], bins])
        return sums

    def subtract(self, parent_ids: np.ndarray, child_ids: np.ndarray) -> None:
        """Turns parents into their larger children, by taking off the smaller ones."""
        self._thread_pool.run_parts(
            lambda part, parts: subtract_children(self.pool, parent_ids.ravel(), child_ids.ravel(), part, parts),
            nanoseconds=0.4 * parent_ids.size * self.pool.shape[1],
        )


@kernel
def subtract_children(pool: np.ndarray, parent_ids: np.ndarray, child_ids: np.ndarray, part: int, parts: int) -> None:
    for task in range(len(parent_ids) * part // parts, len(parent_ids) * (part + 1) // parts):
        parent, child = pool[parent_ids[task]], pool[child_ids[task]]
        for i in range(len(parent)):
            parent[i] -= child[i]


@kernel
def add_rows(
    pool: np.ndarray,  # int64 [histograms, bins]
    spare: np.ndarray,  # int64 [bins]
    histogram_ids: np.ndarray,  # [nodes, channels]
    channels: np.ndarray,  # [nodes, channels] into `pairs`
    bounds: np.ndarray,  # [nodes, chunks, 2] into `order`
    row_counts: np.ndarray,  # [nodes]
    order: np.ndarray,  # uint32: rows, node by node within each chunk
    pairs: np.ndarray,  # int64 [all channels, rows]
    by_row: np.ndarray,  # this and the next four as in `BinnedRows` and its layout
    stride: int,
    column_starts: np.ndarray,
    row_offsets: np.ndarray,
    row_bins: np.ndarray,
    clear: bool,
    own_start: int,
    own_stop: int,
) -> int:
    """One thread's part of the work: with all histograms' rows laid end to end, those in [own_start, own_stop).

    A histogram that another thread began is summed in `spare`. Its id is returned, or -1 if there is none.
    All nodes visit a chunk before any moves on, because neighbouring rows share cache lines and pages.
    """
    spare_owner = -1
    for chunk in range(bounds.shape[1]):
        stop = 0
        for node in range(len(histogram_ids)):
            for channel in range(histogram_ids.shape[1]):
                start, count = stop, row_counts[node]
                stop += count
                begun_elsewhere = start < own_start
                if start >= own_stop or (begun_elsewhere and stop <= own_start):
                    continue
                histogram = pool[histogram_ids[node, channel]]
                if begun_elsewhere:
                    histogram, spare_owner = spare, histogram_ids[node, channel]
                if chunk == 0 and (clear or begun_elsewhere):
                    for i in range(len(histogram)):
                        histogram[i] = 0

                # The thread takes the same fraction of the node's rows in each chunk.
                first, last = max(own_start - start, 0), min(own_stop - start, count)
                rows = order[bounds[node, chunk, 0] : bounds[node, chunk, 1]]
                rows = rows[len(rows) * first // max(count, 1) : len(rows) * last // max(count, 1)]
                channel_pairs = pairs[channels[node, channel]]
                if stride == PACKED:
                    _add_packed(histogram, rows, channel_pairs, by_row, column_starts)
                elif stride == NARROW_STRIDE:  # two calls, so that each is compiled with a constant
                    _add_common(histogram, rows, channel_pairs, by_row, NARROW_STRIDE)
                else:
                    _add_common(histogram, rows, channel_pairs, by_row, CODES)
                if len(row_bins):
                    _add_rare(histogram, rows, channel_pairs, row_offsets, row_bins)
    return spare_owner


@inlined
def _add_common(histogram: np.ndarray, rows: np.ndarray, pairs: np.ndarray, by_row: np.ndarray, stride: int) -> None:
    """The hot loop: adds `pairs[row]` to the bin of each code in `by_row[row]`, which has four codes to a word.

    With `stride` a constant and the loop over eight words unrolled, each bin's address is one instruction.
    """
    words_per_row, total = by_row.shape[1], 0
    for i in range(len(rows)):
        coming_row = np.int64(rows[np.uint64(min(i + _PREFETCH_ROWS, len(rows) - 1))])
        prefetch(by_row, coming_row * words_per_row)
        prefetch(by_row, coming_row * words_per_row + words_per_row - 1)
        prefetch(pairs, coming_row)
        row = rows[i]
        pair = pairs[row]
        total += pair
        for first_word in range(0, words_per_row, 8):
            words = by_row[row, np.uint64(first_word) :]
            bins = histogram[np.uint64(FIRST_BIN + 4 * stride * first_word) :]
            for j in range(8):
                if first_word + j >= words_per_row:
                    break
                word, start = np.int64(words[j]), 4 * stride * j
                bins[start + (word & 255)] += pair
                bins[start + stride + ((word >> 8) & 255)] += pair
                bins[start + 2 * stride + ((word >> 16) & 255)] += pair
                bins[start + 3 * stride + (word >> 24)] += pair
    histogram[TOTAL] += total


@kernel
def _add_packed(
    histogram: np.ndarray, rows: np.ndarray, pairs: np.ndarray, by_row: np.ndarray, starts: np.ndarray
) -> None:
    """The same for a small table, whose columns' bins begin at `starts`."""
    for i in range(len(rows)):
        pair, words = pairs[rows[i]], by_row[rows[i]]
        if pair == 0:  # as for a row that its fold holds out
            continue
        histogram[TOTAL] += pair
        for j in range(len(words)):
            word, at = np.int64(words[j]), np.uint64(4 * j)
            histogram[np.uint64(starts[at] + (word & 255))] += pair
            histogram[np.uint64(starts[at + np.uint64(1)] + ((word >> 8) & 255))] += pair
            histogram[np.uint64(starts[at + np.uint64(2)] + ((word >> 16) & 255))] += pair
            histogram[np.uint64(starts[at + np.uint64(3)] + (word >> 24))] += pair


@kernel
def _add_rare(
    histogram: np.ndarray, rows: np.ndarray, pairs: np.ndarray, offsets: np.ndarray, bins: np.ndarray
) -> None:
    """Adds `pairs[row]` to the histogram at each of `bins[offsets[row]:offsets[row + 1]]`."""
    for i in range(len(rows)):
        coming_row = rows[np.uint64(min(i + _PREFETCH_ROWS // 2, len(rows) - 1))]
        prefetch(bins, offsets[coming_row])
        row = rows[i]
        pair = pairs[row]
        for entry in range(offsets[row], offsets[row + 1]):
            histogram[bins[np.uint64(entry)]] += pair
