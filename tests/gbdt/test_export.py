"""The exported graph against the Python predictor, and the faults that would part them."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

from refit_models.core.errors import InputError
from refit_models.gbdt import TreeConfig, export, fit
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseSlot
from tests.gbdt.tables import dense, mixed, plain, same_model, sparse, tensors


def predict(model, slots):
    """The Python predictor's scores, once the graph has given the same."""
    expected = model.predict_raw(slots)
    found = export.EnsembleModule(model)(tensors(slots, model.used_slots)).numpy()
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-7)
    return expected[:, 0]


def numbers(values, kind):
    """One number a row, None for none, in a dense or a sparse slot."""
    if kind == "dense":
        return dense([np.nan if v is None else v for v in values], values).slots
    entries = sparse([[] if v is None else [0] for v in values], [[] if v is None else [v] for v in values])
    layout = SlotLayout(sparse_floats=(SparseSlot(name="x"),))
    return SlotRows(layout, np.zeros((len(values), 0), np.float32), (entries,))


def categories(ids):
    layout = SlotLayout(sparse_ints=(SparseSlot(name="c", size=6),))
    return SlotRows(layout, np.zeros((len(ids), 0), np.float32), (), (sparse(ids),))


def learn(slots, labels):
    return fit(plain(max_depth=8), LabelledRows(slots, np.array(labels, np.float32)), classes=0)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (0, {}),
        (2, {"oblivious": True, "category_splits": "single", "hessian_quantiles": 10}),
        (2, {"growing": "layer_by_layer", "pruning": "post", "tree_complexity": 1, "examples_per_layer": 100}),
        (3, {"dropout": 0.3, "average_last": 3, "max_columns": 4, "reduction": "mean", "min_child_weight": 0}),
        (3, {"multiclass": "diagonal_hessian", "oblivious": True}),
        (3, {"multiclass": "full_hessian", "max_depth": 2}),
    ],
)
@pytest.mark.parametrize("bitmask_features", [0, 1000], ids=["levels", "bitmask"])
def test_every_option_survives_export(monkeypatch, classes, settings, bitmask_features):
    monkeypatch.setattr(export, "_MOST_BITMASK_FEATURES", bitmask_features)
    monkeypatch.setattr(export, "_CELLS", 2000)
    model = fit(TreeConfig(trees=6, early_stopping=False, **settings), mixed(400, classes), classes=classes)
    slots = mixed(900, seed=1).slots
    assert predict(model, slots).std() > 0
    leaves = export.EnsembleModule(model).leaf_indices(tensors(slots, model.used_slots))
    np.testing.assert_array_equal(leaves, model.leaf_indices(slots))


def test_a_saved_graph_takes_any_number_of_rows(tmp_path):
    model = fit(plain(trees=20, max_depth=4, learning_rate=0.3), mixed(400), classes=0)
    root = tf.Module()
    root.trees = export.EnsembleModule(model)
    example = tensors(mixed(2).slots, model.used_slots)

    def any_size(part):
        sparse_part = isinstance(part, tf.SparseTensor)
        return (
            tf.SparseTensorSpec([None, None], part.dtype)
            if sparse_part
            else tf.TensorSpec([None] * part.ndim, part.dtype)
        )

    root.score = tf.function(
        lambda parts: root.trees(dataclasses.replace(example, **parts)),
        input_signature=[tf.nest.map_structure(any_size, vars(example))],
        autograph=False,
    )
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for count in (0, 1, 20_000):
        slots = mixed(20_000, seed=1).slots.take(np.arange(count))
        found = loaded.score(vars(tensors(slots, model.used_slots)))
        np.testing.assert_allclose(found, model.predict_raw(slots), atol=1e-6)


@pytest.mark.parametrize("leaves", [64, 65])
def test_trees_with_as_many_leaves_as_a_word_has_bits_or_more(leaves):
    rows = dense(np.arange(leaves), np.arange(leaves, dtype=float))
    assert predict(learn(rows.slots, rows.labels), rows.slots) == approx(rows.labels, abs=1e-4)


def test_unused_slots_are_not_asked_for():
    assert fit(plain(), dense([[0, 5], [1, 5]], [0.0, 1]), classes=0).used_slots == ("x00",)


def test_large_targets_lose_nothing_in_the_sum():
    rows = mixed(300)
    rows = dataclasses.replace(rows, labels=rows.labels * 1e5 + 1e7)
    model = fit(plain(trees=150, max_depth=3, learning_rate=0.2, center_bias=True), rows, classes=0)
    assert np.corrcoef(predict(model, rows.slots), rows.labels)[0, 1] > 0.99


@pytest.mark.parametrize("kind", ["dense", "sparse"])
class TestNumbers:
    def test_neighbouring_floats_and_values_on_a_threshold(self, kind):
        above = float(np.nextafter(np.float32(1), np.float32(2)))
        model = learn(numbers([-1, 1, 1 + 1e-12, above, 3], kind), [0, 1, 3, 5, 7])
        assert predict(model, numbers([-1, 1, 1 + 1e-12, above, 3], kind)) == approx([0, 2, 2, 5, 7])
        assert predict(model, numbers(model.features.points.tolist(), kind)) == approx([0, 2, 5])
        assert predict(model, numbers([0.0, -0.0, 1e-40, -1e-40], kind)) == approx(0)

    def test_zero_is_not_absent(self, kind):
        slots = numbers([0, None, 1, -1], kind)
        assert predict(learn(slots, [1, 2, 3, 4]), slots) == approx([1, 2, 3, 4])

    def test_infinity_is_the_largest_value(self, kind):
        assert predict(learn(numbers([1, 2, None], kind), [1, 2, 9]), numbers([np.inf, -np.inf], kind)) == approx(
            [2, 1]
        )
        slots = numbers([-np.inf, 1, np.inf, None], kind)
        assert predict(learn(slots, [1, 2, 3, 4]), slots) == approx([1, 2, 3, 4])

    def test_a_gap_that_training_never_saw_follows_the_heavier_side(self, kind):
        assert predict(learn(numbers([1, 2, 2], kind), [1, 5, 5]), numbers([None], kind)) == approx(5)
        assert predict(learn(numbers([1, 1, 2], kind), [1, 1, 5]), numbers([None], kind)) == approx(1)


def test_fewer_reordered_and_unseen_categories():
    model = learn(categories([[0], [1], [2], [2], [2], [2]]), [1, 2, 3, 3, 3, 3])
    assert predict(model, categories([[1], [0]])) == approx([2, 1])
    assert predict(model, categories([[5], [4], [], [1000], [-1]])) == approx(3)  # with most of the rows
    assert predict(model, categories([[0, 1], [1, 0]])) == approx(2)


def test_rows_without_a_label_are_left_out_and_counted(caplog):
    model = fit(plain(center_bias=True), dense([0, 1, 2, 3], [1, np.nan, 5, np.nan]), classes=0)
    assert caplog.messages == ["2 rows have no label and are left out."]
    assert same_model(model, fit(plain(center_bias=True), dense([0, 2], [1.0, 5]), classes=0))


@pytest.mark.parametrize(
    ("rows", "classes", "expected"),
    [
        (dense(np.ones(40), np.arange(40.0)), 0, 19.5),
        (dense(np.full(40, np.nan), np.arange(40) % 4 == 0), 2, np.log(1 / 3)),
        (dense(np.arange(40), np.zeros(40, int)), 2, np.log(1e-7)),
        (dense([1, 1, 1], [1.0, 2, 6]), 0, 3),
        (LabelledRows(categories([[], [], []]), np.array([1.0, 2, 6])), 0, 3),
        (dense([1], [7.0]), 0, 7),
    ],
)
def test_without_a_possible_split_the_model_is_a_constant(rows, classes, expected):
    model = fit(TreeConfig(trees=3), rows, classes=classes)
    assert model.used_slots == ()
    assert model.gains() == {}
    assert predict(model, rows.slots) == approx(expected)


@pytest.mark.parametrize(
    ("rows", "classes", "message"),
    [
        (dense([1, 2], [0, 0]), 1, "at least two classes"),
        (dense([1, 2], [0, 2]), 2, "from 0 to 1"),
        (dense([1, 2], [0, np.inf]), 0, "infinite"),
        (dense([1, 2], [0, 1], [1, -1]), 0, "weight is negative"),
        (dense([1, 2], [0, 1], [0, 0]), 0, "No training row"),
        (dense([1, 2], [0, 1], [1]), 0, "one for each"),
    ],
)
def test_bad_rows(rows, classes, message):
    with pytest.raises(InputError, match=message):
        fit(TreeConfig(), rows, classes=classes)
