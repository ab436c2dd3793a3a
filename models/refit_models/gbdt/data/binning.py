"""Binning: the choice of the features, and of the thresholds that cut each number into bins, from a sample of rows."""

import functools

import numpy as np

from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.encoder import merged_entries
from refit_models.gbdt.data.features import CATEGORY, CODES, TreeFeatures
from refit_models.gbdt.parallel import ThreadPool, kernel, spans
from refit_models.slots import SlotRows, SparseRows, SparseSlot

COMMON_FRACTION = 1 / 8
"""A feature in at least this share of the rows costs less as a byte in every row than as entries."""
_ENTRIES_IN_A_RARE_BIN = 32  # keeps the histograms of a wide slot far smaller than its entries
_DENSE_SAMPLE = 70_000  # rows; over 100 to a bin
_DENSE_SLOTS_AT_ONCE = 64
_TINY = float(np.finfo(np.float32).tiny)


def choose_features(
    rows: SlotRows,
    config: TreeConfig,
    thread_pool: ThreadPool,
    group: Group = SINGLE_WORKER,
    places: np.ndarray | None = None,
) -> tuple[TreeFeatures, np.ndarray]:
    """The features, and the share of rows in which each is present.

    In a group, `rows` lie at `places` of the whole sample, which is gathered a few slots at a time.
    """
    layout, count = rows.layout, int(group.all_reduce(np.array([len(rows)], np.int64))[0])

    def dense(columns: np.ndarray, first: int, column: int) -> tuple[TreeFeatures, np.ndarray]:
        values = np.sort(columns[:, column])
        values = values[: np.searchsorted(values, np.float32(np.nan))]  # NaN sorts last
        counts, points = _thresholds(values, np.array([len(values)]), np.array([config.bins]))
        return TreeFeatures.of(first + column, [0], counts, points), np.array([count])

    found = []  # for each slot: its features, and the number of rows that hold each
    sample_places = np.arange(count) if places is None else places
    # Dense slots need fewer rows than rare ids do. Thinning by place takes the same ones in any group.
    thinned = np.flatnonzero(sample_places % (count // _DENSE_SAMPLE + 1) == 0)
    for span in spans(len(layout.dense), _DENSE_SLOTS_AT_ONCE):
        columns = _all_gathered(rows.dense[thinned, span].astype(np.float32, copy=False), group)
        found += thread_pool.map(
            functools.partial(dense, columns, span.start), range(columns.shape[1]), 10 * columns.size
        )
    for slot, entries in zip(layout.sparse_floats, rows.sparse_floats, strict=True):
        found.append(_sparse_numbers(len(found), entries, count, slot, config, group))
    for slot, entries in zip(layout.sparse_ints, rows.sparse_ints, strict=True):
        counts = np.bincount(_all_gathered(entries.ids.astype(np.int32, copy=False), group))
        found.append(_categories(len(found), counts, slot, config))
    present = np.concatenate([[], *(counts for _, counts in found)])
    return TreeFeatures.concatenate([features for features, _ in found]), present / count


def _all_gathered(array: np.ndarray, group: Group) -> np.ndarray:
    return array if group.size == 1 else np.concatenate(group.all_gather(array))


def _sparse_numbers(
    index: int, entries: SparseRows, rows: int, slot: SparseSlot, config: TreeConfig, group: Group
) -> tuple[TreeFeatures, np.ndarray]:
    """A feature for each id of a sparse float slot that enough rows hold, and the number of those rows."""
    values, counts = _values_by_id(merged_entries(entries), group)
    kept = counts >= (config.min_id_rows if slot.size > 1 else 1)
    values, counts = values[np.repeat(kept, counts)], counts[kept]
    rare = (counts < COMMON_FRACTION * rows) & (slot.size > 1)
    bins = np.where(rare, np.clip(counts // _ENTRIES_IN_A_RARE_BIN, 2, config.bins), config.bins)
    return TreeFeatures.of(index, np.flatnonzero(kept), *_thresholds(values, counts, bins)), counts


def _values_by_id(entries: SparseRows, group: Group) -> tuple[np.ndarray, np.ndarray]:
    """All workers' values in order of id and then of value, and their number for each id.

    One sort of the keys id · 2³² + value bits does it. The steps work in place, because a slot can be very large.
    """
    assert entries.values is not None
    keys = entries.ids.astype(np.int64)
    keys <<= 32
    value_bits = entries.values.view(np.int32).copy()
    _flip_negative_floats(value_bits)
    keys += value_bits
    del value_bits
    keys = _all_gathered(keys, group)
    keys.sort()
    value_bits = keys.astype(np.int32)
    keys -= value_bits
    keys >>= 32
    counts = np.bincount(keys)
    del keys
    _flip_negative_floats(value_bits)
    return value_bits.view(np.float32), counts


def _flip_negative_floats(bits: np.ndarray) -> None:
    """Makes the int32 bits of floats ascend as the floats do. A second call undoes the first."""
    bits ^= (bits >> 31) & 0x7FFFFFFF


def _categories(
    index: int, counts: np.ndarray, slot: SparseSlot, config: TreeConfig
) -> tuple[TreeFeatures, np.ndarray]:
    """The features of a slot of ids, and the number of rows that hold each. `counts` is by id.

    A category's commonest ids make up one feature, which is split by sets. Each other id is a feature of its own.
    """
    ids = np.flatnonzero(counts >= config.min_id_rows)
    if slot.multivalued or config.category_splits == "single":
        return TreeFeatures.of(index, ids, np.zeros(len(ids)), []), counts[ids]
    ids = ids[np.argsort(-counts[ids], kind="stable")]
    head, tail = np.sort(ids[: CODES - 2]), np.sort(ids[CODES - 2 :])
    features = TreeFeatures.of(index, np.r_[CATEGORY, tail], np.r_[len(head), np.zeros(len(tail))], head)
    return features, np.r_[counts.sum(), counts[tail]]


def _thresholds(values: np.ndarray, lengths: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of thresholds of each feature, and all the thresholds."""
    counts, points = np.zeros(len(lengths), np.int64), np.empty(np.minimum(lengths, bins).sum())
    cut_at_quantiles(values, lengths, bins, counts, points)
    return counts, points[: counts.sum()]


@kernel
def cut_at_quantiles(
    values: np.ndarray,  # float32: each feature's values in ascending order, one feature after another
    lengths: np.ndarray,  # [features]: how many values each has
    bins: np.ndarray,  # [features]: the most bins for each
    counts: np.ndarray,  # written: [features], the number of thresholds
    points: np.ndarray,  # written: the thresholds, one feature after another
) -> None:
    """Cuts each feature's values into bins of equal mass, halfway between neighbouring values.

    A *heavy* value, which fills a bin by itself, counts as one bin's mass, so that the rest share all the other bins.
    """
    start, written = 0, 0
    for feature in range(len(lengths)):
        column, most_bins = values[start : start + lengths[feature]], bins[feature]
        start += len(column)

        # The first pass finds the mass of a bin.
        distinct_values, heavy_values, light_mass, repeats = 0, 0, 0, 0
        for i in range(len(column)):
            repeats += 1
            if i + 1 == len(column) or column[i] != column[i + 1]:
                distinct_values += 1
                if repeats * most_bins > len(column):
                    heavy_values += 1
                else:
                    light_mass += repeats
                repeats = 0
        bin_mass = 1.0 if distinct_values <= most_bins else light_mass / (most_bins - heavy_values)

        # The second cuts wherever the mass so far has filled another.
        mass, cuts = 0.0, 0
        for i in range(len(column) - 1):
            repeats += 1
            if column[i] == column[i + 1]:
                continue
            mass += min(repeats, bin_mass)
            repeats = 0
            if mass >= (cuts + 1) * bin_mass - 1e-6 and cuts + 1 < most_bins:
                point = np.float64(np.float32((np.float64(column[i]) + column[i + 1]) / 2))
                if not point < column[i + 1]:  # neighbouring floats, or an infinity
                    point = column[i]
                if abs(point) < _TINY:  # TensorFlow reads subnormals as zero, so no threshold may part the two
                    point = np.float64(_TINY)
                if cuts == 0 or point > points[written - 1]:
                    points[written] = point
                    written += 1
                    cuts += 1
        counts[feature] = cuts
