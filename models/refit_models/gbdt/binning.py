"""Chooses the features and their thresholds from a sample of rows."""

import numpy as np

from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.encoding import merged_entries
from refit_models.gbdt.features import CATEGORY, CODES, Features
from refit_models.gbdt.kernels import Workers, kernel
from refit_models.slots import SlotRows, SparseRows, SparseSlot

COMMON = 1 / 8
"""A feature in at least this share of the rows costs less as a byte in every row than as entries."""
_ENTRIES_IN_A_RARE_BIN = 32  # keeps the histograms of a wide slot far smaller than its entries
_DENSE_SAMPLE = 70_000  # rows; over 100 to a bin
_TINY = float(np.finfo(np.float32).tiny)


def choose_features(rows: SlotRows, config: TreeConfig, workers: Workers) -> tuple[Features, np.ndarray]:
    """The features, and the share of rows in which each is present."""

    def dense(slot: int) -> tuple[Features, np.ndarray]:
        values = np.sort(rows.dense[:: len(rows) // _DENSE_SAMPLE + 1, slot])
        values = values[: np.searchsorted(values, np.float32(np.nan))]
        counts, points = _thresholds(values, np.array([len(values)]), np.array([config.bins]))
        return Features.of(slot, [0], counts, points), np.array([len(rows)])

    layout = rows.layout
    found = workers.map(dense, range(len(layout.dense)), 10 * rows.dense.size)
    for entries in rows.sparse_floats:
        found.append(_sparse_numbers(len(found), entries, layout.sparse_floats[len(found) - len(layout.dense)], config))
    for slot, entries in zip(layout.sparse_ints, rows.sparse_ints, strict=True):
        found.append(_categories(len(found), entries, slot, config))
    present = np.concatenate([[], *(counts for _, counts in found)])
    return Features.concatenate([features for features, _ in found]), present / len(rows)


def _sparse_numbers(
    index: int, entries: SparseRows, slot: SparseSlot, config: TreeConfig
) -> tuple[Features, np.ndarray]:
    entries = merged_entries(entries)
    assert entries.values is not None
    # One sort orders the entries by id and then by value: a float's bits, with the sign folded in, ascend as it does.
    bits = entries.values.view(np.int32)
    keys = entries.ids.astype(np.int64)
    keys <<= 32
    keys += bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys.sort()
    bits = keys.astype(np.int32)
    del keys
    bits ^= (bits >> 31) & 0x7FFFFFFF
    counts = np.bincount(entries.ids)
    kept = counts >= (config.min_id_rows if slot.size > 1 else 1)
    values, counts = bits.view(np.float32)[np.repeat(kept, counts)], counts[kept]
    rare = (counts < COMMON * (len(entries.offsets) - 1)) & (slot.size > 1)
    bins = np.where(rare, np.clip(counts // _ENTRIES_IN_A_RARE_BIN, 2, config.bins), config.bins)
    return Features.of(index, np.flatnonzero(kept), *_thresholds(values, counts, bins)), counts


def _categories(index: int, entries: SparseRows, slot: SparseSlot, config: TreeConfig) -> tuple[Features, np.ndarray]:
    """Sets are made of the commonest ids. Each other id is a feature of its own."""
    counts = np.bincount(entries.ids)
    ids = np.flatnonzero(counts >= config.min_id_rows)
    if slot.multivalued or config.category_splits == "single":
        return Features.of(index, ids, np.zeros(len(ids)), []), counts[ids]
    ids = ids[np.argsort(-counts[ids], kind="stable")]
    head, tail = np.sort(ids[: CODES - 2]), np.sort(ids[CODES - 2 :])
    features = Features.of(index, np.r_[CATEGORY, tail], np.r_[len(head), np.zeros(len(tail))], head)
    return features, np.r_[len(entries.ids), counts[tail]]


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
