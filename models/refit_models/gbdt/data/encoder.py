"""The encoder, which turns rows of slots into the codes of features."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from refit_models.gbdt.data.features import CATEGORY, CODES, MISSING, OTHER, TreeFeatures
from refit_models.gbdt.parallel import kernel, read_only
from refit_models.slots import SlotLayout, SlotRows, SparseRows

_TILE = 256  # rows that are searched together


class BinEncoder:
    """Finds the codes of `features`, whose slots are those of `layout`."""

    def __init__(self, features: TreeFeatures, layout: SlotLayout) -> None:
        self.features = features
        self._dense_slots = features.slots[features.slots < len(layout.dense)]
        self.dense_count = len(self._dense_slots)
        self._thresholds = padded_thresholds(features, self.dense_count)
        self._categories: list[tuple[int, int, np.ndarray]] = []  # (sparse slot, feature, code by id)
        self._by_id: list[tuple[int, np.ndarray]] = []  # (sparse slot, feature by id)
        bounds = np.searchsorted(features.slots, np.arange(len(layout.dense), len(layout.names) + 1))
        for sparse_slot, (first, stop) in enumerate(itertools.pairwise(bounds)):
            if first < stop and features.ids[first] == CATEGORY:
                self._categories.append((sparse_slot, first, category_codes(features.points_of(first))))
                first += 1
            if first < stop:
                self._by_id.append((sparse_slot, id_table(features.ids[first:stop], np.arange(first, stop), -1)))

    def write_dense(self, rows: SlotRows, span: slice, columns: np.ndarray, at: int) -> None:
        """Writes the codes of the dense slots, which are the first features, to `columns[feature, at:]`."""
        if self.dense_count:
            values = read_only(rows.dense[span], np.float32)
            below, tile = np.empty(_TILE, np.uint32), np.empty(_TILE, np.float32)
            code_dense(values, self._dense_slots, self._thresholds, columns, at, below, tile)

    def entries(self, rows: SlotRows, span: slice) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The (features, rows counted from the span's start, codes) in the sparse slots. No cell comes twice."""
        slots = rows.sparse_floats + rows.sparse_ints
        for slot, feature, table in self._categories:
            entries = slice_entries(slots[slot], span)
            entry_rows = np.flatnonzero(np.diff(entries.offsets))
            codes = table.take(entries.ids + 1, mode="clip")
            if len(codes) > len(entry_rows):  # several ids where training saw one: the same one wins in any order
                codes = np.maximum.reduceat(codes, entries.offsets[entry_rows])
            yield np.full(len(entry_rows), feature, np.int32), entry_rows, codes.astype(np.uint8)
        for slot, table in self._by_id:
            entries = merged_entries(slice_entries(slots[slot], span))
            count = len(entries.ids)
            values = np.zeros(count, np.float32) if entries.values is None else entries.values
            features, entry_rows, codes = (
                np.empty(count, np.int32),
                np.empty(count, np.int32),
                np.empty(count, np.uint8),
            )
            count = code_entries(
                read_only(entries.offsets, np.int64), read_only(entries.ids, np.int32), read_only(values, np.float32),
                table, self.features.offsets, self.features.points, features, entry_rows, codes,
            )  # fmt: skip
            yield features[:count], entry_rows[:count], codes[:count]

    def columns(self, rows: SlotRows, span: slice) -> np.ndarray:
        """Every code of a few rows, as [features, rows]."""
        columns = np.zeros((len(self.features), span.stop - span.start), np.uint8)
        self.write_dense(rows, span, columns, 0)
        for features, entry_rows, codes in self.entries(rows, span):
            columns[features, entry_rows] = codes
        return columns


def padded_thresholds(features: TreeFeatures, count: int) -> np.ndarray:
    """The thresholds of the first `count` features, filled up with infinity to a power of two, less one."""
    lengths = np.diff(features.offsets[: count + 1])
    search_steps = int(lengths.max(initial=1)).bit_length()
    table = np.full((count, 2**search_steps - 1), np.inf, np.float32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = features.points[: lengths.sum()]
    return table


def id_table(ids: np.ndarray, values: np.ndarray, otherwise: int) -> np.ndarray:
    """A table of `values` by id. Read it at `id + 1`, clipped to its ends, which hold `otherwise`."""
    table = np.full(int(ids.max(initial=0)) + 3, otherwise, np.int32)
    table[ids.astype(np.int64) + 1] = values
    return table


def category_codes(ids: np.ndarray) -> np.ndarray:
    """The `id_table` of a category's codes, from the ids that have one of their own."""
    return id_table(ids, np.arange(OTHER + 1, CODES)[: len(ids)], OTHER)


def merged_entries(entries: SparseRows) -> SparseRows:
    """The same rows with each id once. Its values add up in float64, so that their order hardly matters."""
    values = np.ones(len(entries.ids), np.float32) if entries.values is None else entries.values
    shape = (len(entries.offsets) - 1, np.iinfo(np.int32).max)
    matrix = scipy.sparse.csr_matrix((values, entries.ids, entries.offsets), shape)
    if matrix.has_canonical_format:
        return entries
    matrix = scipy.sparse.csr_matrix((values.astype(np.float64), entries.ids.copy(), entries.offsets.copy()), shape)
    matrix.sum_duplicates()
    return SparseRows(matrix.indptr, matrix.indices, None if entries.values is None else matrix.data.astype(np.float32))


def slice_entries(entries: SparseRows, span: slice) -> SparseRows:
    """The entries of some consecutive rows."""
    offsets = entries.offsets[span.start : span.stop + 1]
    inside = slice(offsets[0], offsets[-1])
    return SparseRows(
        offsets - offsets[0], entries.ids[inside], None if entries.values is None else entries.values[inside]
    )


@kernel
def code_dense(
    values: np.ndarray,  # float32 [rows, dense slots]
    slots: np.ndarray,  # [features] into the slots of `values`
    thresholds: np.ndarray,  # float32 [features, 2^levels − 1], from `padded_thresholds`
    columns: np.ndarray,  # written: uint8 [features, all rows], from row `at` on
    at: int,
    below: np.ndarray,  # scratch: uint32 [tile], the thresholds found to be below each value
    tile: np.ndarray,  # scratch: float32 [tile], one feature's values
) -> None:
    """Writes the codes of dense slots, each 1 + the number of thresholds below the value.

    It does binary searches without branches, a tile of rows in step, so that none waits for its own last load.
    """
    levels = round(np.log2(thresholds.shape[1] + 1))
    for start in range(0, len(values), _TILE):
        block = values[start : start + _TILE]
        for feature in range(len(slots)):
            slot = np.uint32(slots[feature])
            for i in range(len(block)):
                tile[i] = block[i, slot]
                below[i] = 0
            for level in range(levels - 1, -1, -1):
                probes = thresholds[feature, (1 << level) - 1 :]
                for i in range(len(block)):
                    # A shift, because LLVM turns a product into a branch on some Xeons.
                    below[i] += np.uint32(probes[below[i]] < tile[i]) << np.uint32(level)
            codes = columns[feature, at + start :]
            for i in range(len(block)):
                codes[i] = MISSING if np.isnan(tile[i]) else below[i] + 1


@kernel
def code_entries(
    offsets: np.ndarray,  # [rows + 1] into `ids` and `values`
    ids: np.ndarray,  # [entries]
    values: np.ndarray,  # [entries]
    feature_of: np.ndarray,  # an `id_table`, with -1 for an id without a feature
    point_offsets: np.ndarray,  # [features + 1] into `points`
    points: np.ndarray,
    features: np.ndarray,  # written, as are `rows` and `codes`: [entries]
    rows: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Writes the feature, row and code of each entry that has a feature, and returns their count."""
    count = 0
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            place = min(max(ids[entry] + 1, 0), len(feature_of) - 1)
            feature, value = feature_of[place], values[entry]
            if feature < 0 or np.isnan(value):
                continue
            first = low = point_offsets[feature]
            width = point_offsets[feature + 1] - first
            while width:  # a binary search, with a product in place of a branch
                half = width // 2
                is_above = points[low + half] < value
                low += (width - half) * is_above
                width = half
            features[count], rows[count], codes[count] = feature, row, low - first + 1
            count += 1
    return count
