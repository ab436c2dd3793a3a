"""Chooses the features and their thresholds from a sample of rows."""

import functools

import numpy as np

from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.encoding import merged_entries
from refit_models.gbdt.features import CATEGORY, CODES, Features
from refit_models.gbdt.kernels import Workers, kernel, spans
from refit_models.group import ALONE, Group
from refit_models.slots import SlotRows, SparseRows, SparseSlot

COMMON = 1 / 8
"""A feature in at least this share of the rows costs less as a byte in every row than as entries."""
_ENTRIES_IN_A_RARE_BIN = 32  # keeps the histograms of a wide slot far smaller than its entries
_DENSE_SAMPLE = 70_000  # rows; over 100 to a bin
_DENSE_SLOTS_AT_ONCE = 64
_TINY = float(np.finfo(np.float32).tiny)


def choose_features(
    rows: SlotRows, config: TreeConfig, workers: Workers, group: Group = ALONE, places: np.ndarray | None = None
) -> tuple[Features, np.ndarray]:
    """The features, and the share of rows in which each is present.

    In a group, `rows` lie at `places` of the whole sample, which is gathered a few slots at a time.
    """
    layout, count = rows.layout, int(group.sum(np.array([len(rows)], np.int64))[0])

    def dense(columns: np.ndarray, first: int, column: int) -> tuple[Features, np.ndarray]:
        values = np.sort(columns[:, column])
        values = values[: np.searchsorted(values, np.float32(np.nan))]
        counts, points = _thresholds(values, np.array([len(values)]), np.array([config.bins]))
        return Features.of(first + column, [0], counts, points), np.array([count])

    found = []
    thinned = np.flatnonzero((np.arange(count) if places is None else places) % (count // _DENSE_SAMPLE + 1) == 0)
    for span in spans(len(layout.dense), _DENSE_SLOTS_AT_ONCE):
        columns = _pooled(rows.dense[thinned, span].astype(np.float32, copy=False), group)
        found += workers.map(functools.partial(dense, columns, span.start), range(columns.shape[1]), 10 * columns.size)
    for slot, entries in zip(layout.sparse_floats, rows.sparse_floats, strict=True):
        found.append(_sparse_numbers(len(found), entries, count, slot, config, group))
    for slot, entries in zip(layout.sparse_ints, rows.sparse_ints, strict=True):
        counts = np.bincount(_pooled(entries.ids.astype(np.int32, copy=False), group))
        found.append(_categories(len(found), counts, slot, config))
    present = np.concatenate([[], *(counts for _, counts in found)])
    return Features.concatenate([features for features, _ in found]), present / count


def _pooled(array: np.ndarray, group: Group) -> np.ndarray:
    return array if group.size == 1 else np.concatenate(group.gather(array))


def _sparse_numbers(
    index: int, entries: SparseRows, rows: int, slot: SparseSlot, config: TreeConfig, group: Group
) -> tuple[Features, np.ndarray]:
    entries = merged_entries(entries)
    assert entries.values is not None
    # One sort orders the entries by id and then by value: a float's bits, with the sign folded in, ascend as it does.
    bits = entries.values.view(np.int32)
    keys = entries.ids.astype(np.int64)
    keys <<= 32
    keys += bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys = _pooled(keys, group)
    keys.sort()
    bits = keys.astype(np.int32)
    keys -= bits
    keys >>= 32
    counts = np.bincount(keys)
    del keys
    bits ^= (bits >> 31) & 0x7FFFFFFF
    kept = counts >= (config.min_id_rows if slot.size > 1 else 1)
    values, counts = bits.view(np.float32)[np.repeat(kept, counts)], counts[kept]
    rare = (counts < COMMON * rows) & (slot.size > 1)
    bins = np.where(rare, np.clip(counts // _ENTRIES_IN_A_RARE_BIN, 2, config.bins), config.bins)
    return Features.of(index, np.flatnonzero(kept), *_thresholds(values, counts, bins)), counts


def _categories(index: int, counts: np.ndarray, slot: SparseSlot, config: TreeConfig) -> tuple[Features, np.ndarray]:
    """Sets are made of the commonest ids. Each other id is a feature of its own."""
    ids = np.flatnonzero(counts >= config.min_id_rows)
    if slot.multivalued or config.category_splits == "single":
        return Features.of(index, ids, np.zeros(len(ids)), []), counts[ids]
    ids = ids[np.argsort(-counts[ids], kind="stable")]
    head, tail = np.sort(ids[: CODES - 2]), np.sort(ids[CODES - 2 :])
    features = Features.of(index, np.r_[CATEGORY, tail], np.r_[len(head), np.zeros(len(tail))], head)
    return features, np.r_[counts.sum(), counts[tail]]


def _thresholds(values: np.ndarray, lengths: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, points = np.zeros(len(lengths), np.int64), np.empty(np.minimum(lengths, bins).sum())
    cut_at_quantiles(values, lengths, bins, counts, points)
    return counts, points[: counts.sum()]


@kernel
def cut_at_quantiles(
    values: np.ndarray, lengths: np.ndarray, bins: np.ndarray, counts: np.ndarray, points: np.ndarray
) -> None:
    """Cuts each ascending stretch of `values` into bins of equal mass, halfway between neighbouring values.

    A value that fills a bin by itself counts as one bin's mass, so that the rest share all the other bins.
    """
    start, written = 0, 0
    for feature in range(len(lengths)):
        column, budget = values[start : start + lengths[feature]], bins[feature]
        start += len(column)
        distinct, heavy, light_mass, run = 0, 0, 0, 0
        for i in range(len(column)):
            run += 1
            if i + 1 == len(column) or column[i] != column[i + 1]:
                distinct += 1
                if run * budget > len(column):
                    heavy += 1
                else:
                    light_mass += run
                run = 0
        step = 1.0 if distinct <= budget else light_mass / (budget - heavy)
        mass, made = 0.0, 0
        for i in range(len(column) - 1):
            run += 1
            if column[i] == column[i + 1]:
                continue
            mass += min(run, step)
            run = 0
            if mass >= (made + 1) * step - 1e-6 and made + 1 < budget:
                point = np.float64(np.float32((np.float64(column[i]) + column[i + 1]) / 2))
                if not point < column[i + 1]:
                    point = column[i]
                if abs(point) < _TINY:  # TensorFlow reads subnormals as zero, so no threshold may part the two
                    point = np.float64(_TINY)
                if made == 0 or point > points[written - 1]:
                    points[written] = point
                    written += 1
                    made += 1
        counts[feature] = made
