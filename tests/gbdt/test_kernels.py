"""Each kernel against a few lines of NumPy."""

import functools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from refit_models.gbdt import fit
from refit_models.gbdt.data.binned_rows import TOTAL, BinLayout, bin_rows
from refit_models.gbdt.data.binning import choose_features
from refit_models.gbdt.data.encoder import BinEncoder
from refit_models.gbdt.data.features import CATEGORY
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.model.predictor import add_scores
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree import gradient_pairs, partition
from refit_models.gbdt.tree.histogram import HistogramPool, LevelHistograms
from refit_models.gbdt.tree.leaf_values import DiagonalNewton
from refit_models.gbdt.tree.splitting import SplitFinder
from tests.gbdt.tables import dense, mixed, plain

pytestmark = pytest.mark.usefixtures("eager_threads")
quick = settings(
    max_examples=20, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
seeds, threads = st.integers(0, 2**16), st.integers(1, 3)


def naive_codes(features, rows):
    slots = rows.sparse_floats + rows.sparse_ints
    codes = np.zeros((len(features), len(rows)), np.uint8)
    for f, (slot, id_) in enumerate(zip(features.slots, features.ids, strict=True)):
        points = features.points_of(f)
        if slot < rows.dense.shape[1]:
            values = rows.dense[:, slot]
        else:
            entries = slots[slot - rows.dense.shape[1]]
            entry_rows = np.repeat(np.arange(len(rows)), np.diff(entries.offsets))
            if id_ == CATEGORY:
                codes[f, entry_rows] = np.where(
                    np.isin(entries.ids, points), np.searchsorted(points, entries.ids) + 2, 1
                )
                continue
            own = entries.ids == id_
            sums = np.bincount(entry_rows[own], None if entries.values is None else entries.values[own], len(rows))
            values = np.where(np.isin(np.arange(len(rows)), entry_rows[own]), sums.astype(np.float32), np.nan)
        codes[f] = np.where(np.isnan(values), 0, np.searchsorted(points, values) + 1)
    return codes


def binned(seed, rows, bins, thread_pool):
    slots = mixed(rows, seed=seed).slots
    features, present = choose_features(slots, plain(bins=bins), thread_pool)
    table = bin_rows(slots, BinEncoder(features, slots.layout), BinLayout(features, present), thread_pool, np.zeros)
    return table, naive_codes(features, slots)


def packed(g, h):
    return (g.astype(np.int64) << 32) + h


def histograms_of(table, all_pairs, thread_pool):
    """One node with all rows, and a histogram for each channel."""
    histograms, histogram_ids = HistogramPool(table.layout, thread_pool), np.arange(len(all_pairs))[None]
    histograms.reserve(len(all_pairs))
    root = partition.RowPartition(table, np.arange(len(table), dtype=np.uint32)[None], thread_pool)
    histograms.add(histogram_ids, np.array([0]), histogram_ids, root, all_pairs, clear=True)
    return histograms, histogram_ids


@quick
@given(st.lists(st.floats(width=32, allow_nan=False, allow_subnormal=False), min_size=1, max_size=60))
def test_few_distinct_values_get_a_bin_each(values):
    rows = dense(values, np.zeros(len(values))).slots
    features, _ = choose_features(rows, plain(), ThreadPool(1))
    codes = BinEncoder(features, rows.layout).columns(rows, slice(0, len(rows)))[0]
    tiny = np.finfo(np.float32).tiny  # shares the bin of zero
    assert (
        codes == np.unique(np.where(rows.dense[:, 0] == tiny, 0, rows.dense[:, 0]), return_inverse=True)[1] + 1
    ).all()


@quick
@given(seeds, st.integers(2, 255))
def test_thresholds_are_quantiles(seed, bins):
    x = np.random.default_rng(seed).permutation(np.arange(1.0, 3001) ** 2)
    features, _ = choose_features(dense(x, x).slots, plain(bins=bins), ThreadPool(1))
    assert np.searchsorted(np.sort(x), features.points) == pytest.approx(np.arange(1, bins) * 3000 / bins, abs=1)


def test_a_common_value_takes_one_bin_only():
    x = np.r_[np.zeros(9000), np.arange(1, 991)]
    features, _ = choose_features(dense(x, x).slots, plain(bins=100), ThreadPool(1))
    assert np.bincount(np.searchsorted(features.points, x)).tolist() == [9000] + [10] * 99


@quick
@given(seeds, st.integers(1, 600), st.integers(2, 255))
def test_codes(seed, rows, bins):
    features, _ = choose_features(mixed(300, seed=seed).slots, plain(bins=bins, min_id_rows=18), ThreadPool(1))
    other = mixed(rows, seed=seed + 1).slots
    assert (BinEncoder(features, other.layout).columns(other, slice(0, rows)) == naive_codes(features, other)).all()


@quick
@given(seeds, st.integers(1, 3000), st.integers(-20, 20))
def test_pairs_round_to_a_neighbour_without_bias_or_overflow(seed, rows, exponent):
    g, h = (np.random.default_rng(seed).normal(1, 1, (2, 3, rows)) * 10.0**exponent).astype(np.float32)
    target, magnitudes = np.empty((3, rows), np.int64), np.empty((3, 3))
    gradient_pairs.stage(g, h, target.view(np.float32), 0, magnitudes)
    exact = np.stack([g, h], -1).astype(np.float64)
    assert magnitudes == pytest.approx(np.c_[np.abs(exact).sum(1), np.square(exact[..., 0]).sum(1)])
    units = gradient_pairs.choose_units(magnitudes[:, :2], rows)
    gradient_pairs.pack(target, 0, rows, units, seed)
    assert (np.abs(gradient_pairs.unpack(target) - exact / units[:, None]) < 1).all()
    assert (np.abs(gradient_pairs.unpack(target.sum(1)) - exact.sum(1) / units) <= 2 * np.sqrt(rows)).all()


@quick
@given(seeds, st.integers(1, 400), st.sampled_from([4, 255]), threads)
def test_partition_histograms_and_subtraction(monkeypatch, seed, rows, bins, threads):
    monkeypatch.setattr(partition, "CHUNK_ROWS", 64)
    random, thread_pool = np.random.default_rng(seed), ThreadPool(threads)
    table, codes = binned(seed, rows, bins, thread_pool)
    all_pairs = packed(*random.integers(-1000, 1000, (2, 2, rows)))
    parts, node_of_row = (
        partition.RowPartition(table, np.arange(rows, dtype=np.uint32)[None], thread_pool),
        np.zeros(rows, int),
    )
    for nodes in (1, 2):
        features, sides = random.integers(len(codes), size=nodes), random.integers(0, 2, (nodes, 256), np.uint8)
        parts.split(np.arange(nodes), features, sides)
        node_of_row = 2 * node_of_row + sides[node_of_row, codes[features[node_of_row], np.arange(rows)]]
    histograms, histogram_ids = HistogramPool(table.layout, thread_pool), np.arange(8).reshape(4, 2)
    histograms.reserve(8)
    histograms.add(histogram_ids, np.arange(4), histogram_ids % 2, parts, all_pairs, clear=True)

    for node, chunks in enumerate(parts.bounds):
        own = np.flatnonzero(node_of_row == node)
        assert np.concatenate([parts.order[start:stop] for start, stop in chunks]).tolist() == own.tolist()
        for histogram, pair in zip(histograms.pool[histogram_ids[node]], all_pairs, strict=True):
            assert histogram[TOTAL] == pair[own].sum()
            for start, size, column in zip(table.layout.starts, table.layout.sizes, codes, strict=True):
                assert (
                    histogram[start + 1 : start + size + 1] == np.bincount(column[own], pair[own], size + 1)[1:]
                ).all()
    expected = histograms.pool[histogram_ids[[0, 3]]] - histograms.pool[histogram_ids[[1, 2]]]
    histograms.subtract(histogram_ids, np.array([1, 2]))
    assert (histograms.pool[histogram_ids[[0, 3]]] == expected).all()


@quick
@given(seeds, st.integers(1, 2), st.sampled_from([0, 3]), st.sampled_from([0, 2]), st.sampled_from([0, 20]), threads)
def test_the_best_split_is_that_of_trying_all(seed, channels, l1, l2, least, threads):
    random, thread_pool = np.random.default_rng(seed), ThreadPool(threads)
    table, codes = binned(seed, 80, 16, thread_pool)
    g, h = random.integers(-9, 10, (channels, 80)), random.integers(1, 5, (channels, 80))
    histograms, histogram_ids = histograms_of(table, packed(g, h), thread_pool)
    finder = SplitFinder(
        table.layout,
        DiagonalNewton(channels, l1, l2, 2),
        plain(min_child_weight=least, pruning="post"),
        thread_pool,
        np.zeros(0, np.int8),
    )

    def gain(right):
        def score(rows):
            big_g, big_h = g[:, rows].sum(1), h[:, rows].sum(1)
            return np.where(big_h > 2, np.maximum(np.abs(big_g) - l1, 0) ** 2 / np.maximum(big_h + l2, 1), 0).sum()

        lighter = min(h[:, right].sum(), h[:, ~right].sum())
        return score(right) + score(~right) - score(right | ~right) if lighter >= max(least, 1) else -np.inf

    for feature in (
        random.choice(len(codes), 12, replace=False).tolist() + np.flatnonzero(table.layout.is_category).tolist()
    ):
        column = codes[feature].astype(int)
        if table.layout.is_category[feature]:
            big_g, big_h = (np.array([np.bincount(column, each) for each in sums])[:, 1:] for sums in (g, h))
            keys = (big_g / (big_h + 10))[(big_g**2 / (big_h + 10)).sum(1).argmax()]
            column = np.r_[0, keys.argsort(kind="stable").argsort() + 1][column]
        best = max(
            gain(np.where(column == 0, side, column > cut)) for cut in np.unique(column) for side in (False, True)
        )
        found = finder.find(
            LevelHistograms(histograms.pool, histogram_ids, np.ones((1, channels, 2)), np.ones(1)),
            np.arange(len(codes)) == feature,
            np.ones(table.layout.bins, np.bool_),
            1,
        )
        assert found.gains.tolist() == ([pytest.approx(best)] if best > -np.inf else [])
        for sides in found.goes_right:
            right = sides[codes[feature]] == 1
            assert gain(right) == pytest.approx(best)
            assert (found.child_sums[1] == np.stack([g[:, right].sum(1), h[:, right].sum(1)], 1)).all()


@quick
@given(
    seeds,
    st.sampled_from([1, 63, 64, 1500]),
    st.sampled_from([2, 9]),
    st.sampled_from(["tree_per_class", "diagonal_hessian"]),
)
def test_prediction(seed, rows, depth, multiclass):
    config = plain(trees=2, max_depth=depth, l2=1, multiclass=multiclass, feature_fraction=0.5, seed=seed)
    model, slots = fit(config, mixed(500, 3, seed), classes=3), mixed(rows, seed=seed + 1).slots
    forest, codes = model.forest, naive_codes(model.features, slots)
    sides = np.unpackbits(forest.goes_right, 1, bitorder="little")
    expected, leaves = np.zeros((rows, 3)), []
    for root, output in zip(forest.roots, forest.outputs, strict=True):
        nodes = np.full(rows, root)
        while forest.is_split[nodes].any():
            nodes = forest.children[nodes] + sides[nodes, codes[forest.features[nodes], np.arange(rows)]]
        expected[:, output : output + forest.values.shape[1]] += forest.values[nodes]
        leaves.append(nodes - root)
    assert np.allclose(model.predict_raw(slots, threads=2), expected, atol=1e-6)
    assert (model.leaf_indices(slots) == np.transpose(leaves)).all()


@pytest.mark.parametrize("changes", [2, 4, 12, 30, 32, 120])
def test_a_split_by_any_set_of_codes_is_followed(changes):
    random, codes = np.random.default_rng(changes), np.arange(256, dtype=np.uint8)[None]
    ints = functools.partial(np.array, dtype=np.int32)
    for _ in range(50):
        sides = np.zeros((3, 256), bool)
        sides[0] = (np.isin(codes[0], random.choice(256, changes, replace=False)).cumsum() + random.integers(2)) % 2
        masks, values = np.packbits(sides, 1, bitorder="little"), np.array([[9], [0], [1]], np.float32)
        stump = Forest(ints([0]), ints([1]), ints([0]), ints([0] * 3), ints([1, 1, 2]), masks, values, values, values)
        add_scores(stump, codes, stump.features, slice(0, 256), scores := np.zeros((1, 256), np.float32), 0)
        assert (scores[0] == sides[0]).all()
