import numpy as np
import pytest
from pytest import approx

from refit_models.core.errors import InputError
from refit_models.gbdt import fit
from refit_models.gbdt.data import binned_rows, profile
from refit_models.gbdt.data.binned_rows import BinLayout, bin_rows
from refit_models.gbdt.data.binning import choose_features
from refit_models.gbdt.data.encoder import BinEncoder
from refit_models.gbdt.parallel import ThreadPool
from refit_models.slots import SlotLayout, SlotRows, SparseRows, SparseSlot
from tests.gbdt.tables import dense, mixed, plain, same_model, scores


def in_batches(rows, count):
    return [rows.take(part) for part in np.array_split(np.arange(len(rows)), count)]


def test_batches_give_the_model_of_the_whole_table():
    rows, config = mixed(500), plain(trees=4, max_depth=3, early_stopping=True)
    assert same_model(fit(config, in_batches(rows, 7), classes=0), fit(config, rows, classes=0))


def test_batches_that_cannot_be_read_again_are_refused():
    with pytest.raises(InputError, match="twice"):
        fit(plain(), iter([mixed(10)]), classes=0)


def test_beyond_the_memory_budget_blocks_go_to_disk(monkeypatch):
    files, map_file = [], binned_rows._map_file
    monkeypatch.setattr(binned_rows, "_SEGMENT", 2**20)
    monkeypatch.setattr(binned_rows, "_map_file", lambda size: files.append(size) or map_file(size))
    rows, settings = mixed(20_000), {"trees": 3, "max_depth": 4}
    in_memory = scores(plain(**settings), rows)
    assert not files
    assert scores(plain(**settings, memory_mb=1), rows) == approx(in_memory, abs=1e-3)
    assert files


def doubling(depth):
    return 100 * 2**depth


@pytest.mark.parametrize("examples", [(100, 200, 400), doubling, "tests.gbdt.test_streaming:doubling"])
def test_each_layer_sees_its_own_number_of_examples(examples):
    x = np.random.default_rng(0).normal(size=(1000, 3))
    hessian_sums = fit(
        plain(max_depth=3, examples_per_layer=examples), dense(x, (x > 0) @ [4.0, 2, 1]), classes=0
    ).forest.hessian_sums
    assert [hessian_sums[1:3].sum(), hessian_sums[3:7].sum(), hessian_sums[7:].sum()] == approx([100, 200, 400])


def test_a_block_catches_up_with_the_rounds_that_it_missed():
    """Every block has the same two rows, so each round must halve what is left of the labels."""
    rows = dense([0, 1] * 10, [8.0, -8] * 10)
    assert scores(plain(trees=5, learning_rate=0.5, examples_per_layer=2), rows) == approx(rows.labels * (1 - 0.5**5))


def test_the_sample_is_bounded_and_even(monkeypatch):
    monkeypatch.setattr(profile, "_MOST_SAMPLE_ROWS", 1000)
    found = profile.profile_tables([in_batches(dense(np.arange(20_000), np.arange(20_000.0)), 50)], 0, 0)
    assert found.counts == [20_000]
    assert 500 <= len(found.sample) <= 1000
    assert np.quantile(found.sample.labels, [0.25, 0.5, 0.75]) == approx([5000, 10_000, 15_000], abs=1000)


def test_a_wide_slot_takes_room_by_its_entries():
    random, entries = np.random.default_rng(0), 40_000
    slot = SparseRows(
        np.arange(4001) * 10, random.integers(0, 100_000, entries, np.int32), random.random(entries, "f4")
    )
    layout = SlotLayout(sparse_floats=(SparseSlot(name="wide", size=100_000, multivalued=True),))
    rows = SlotRows(layout, np.zeros((4000, 0), np.float32), (slot,))
    features, present = choose_features(rows, plain(), ThreadPool(1))
    table = bin_rows(rows, BinEncoder(features, layout), BinLayout(features, present), ThreadPool(1), np.zeros)
    assert sum(array.nbytes for array in vars(table).values() if isinstance(array, np.ndarray)) < 20 * entries
    assert table.layout.bins < 1.1 * entries
