"""A sweep of a constrained feature never goes the wrong way, however the trees grew."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from refit_models.core.errors import InputError
from refit_models.gbdt import BoostedTreesRegressor, TreeConfig, fit
from refit_models.slots import SparseRows
from tests.gbdt.tables import dense, mixed, plain, scores

CONSTRAINTS = {"a": "increasing", "b": "decreasing", "noise": "increasing", "gaps": "increasing"}
SWEEP = np.linspace(-3, 3, 61, dtype=np.float32)


def steps_along(model, name):
    """[rows, sweep − 1]"""
    rows = mixed(40, seed=1).slots.take(np.arange(40).repeat(len(SWEEP)))
    values = np.tile(SWEEP, 40)
    if name == "gaps":
        swept = SparseRows(np.arange(len(rows) + 1), np.zeros(len(rows), np.int32), values)
        rows = dataclasses.replace(rows, sparse_floats=(swept, rows.sparse_floats[1]))
    else:
        rows.dense[:, rows.layout.dense.index(name)] = values
    return np.diff(model.predict_raw(rows).reshape(40, -1))


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (0, {"early_stopping": True}),
        (2, {"oblivious": True, "l1": 0.5}),
        (0, {"growing": "layer_by_layer", "pruning": "post", "tree_complexity": 0.5}),
        (2, {"growing": "layer_by_layer", "oblivious": True, "examples_per_layer": 200}),
        (0, {"dropout": 0.3, "average_last": 3, "gradient_sampling": 0.5, "min_node_weight": 3}),
        (0, {"loss": "quantile", "quantile": 0.8, "pruning": "post", "hessian_quantiles": 8}),
    ],
)
def test_a_sweep_never_goes_the_wrong_way(classes, settings):
    settings = {"trees": 15, "max_depth": 5, "learning_rate": 0.5, "early_stopping": False} | settings
    model = fit(TreeConfig(monotone=CONSTRAINTS, **settings), mixed(600, classes), classes=classes)
    for name, direction in CONSTRAINTS.items():
        assert (steps_along(model, name) * (1 if direction == "increasing" else -1)).min() >= 0
    assert steps_along(model, "a").sum(1).mean() > 1
    free = fit(TreeConfig(**settings), mixed(600, classes), classes=classes)
    assert steps_along(free, "b").max() > 0


def test_the_search_passes_over_a_better_split_in_the_wrong_order():
    rows = dense([0, 1, 2, 3], [9.0, 0, 0, 5])
    assert scores(plain(), rows) == approx([9, 5 / 3, 5 / 3, 5 / 3])
    assert scores(plain(monotone={"x00": "increasing"}), rows) == approx([3, 3, 3, 5])


def test_an_estimator_takes_a_columns_name_or_place():
    frame = pd.DataFrame({"shop": list("aabb"), "price": [1.0, 2, 3, 4]})
    for key in ("price", 1):
        model = BoostedTreesRegressor(**dict(plain(monotone={key: "decreasing"}))).fit(frame, [5.0, 5, 5, 1])
        assert model.ensemble_.monotone == {model.ensemble_.used_slots[0]: "decreasing"}
    with pytest.raises(InputError, match="'shop', which is not a column of numbers"):
        BoostedTreesRegressor(monotone={"shop": "increasing"}).fit(frame, [5.0, 5, 5, 1])


def test_what_cannot_be_constrained():
    for name, classes, message in [("colour", 0, "holds a number"), ("nois", 0, "mean 'noise'"), ("a", 3, "has 3")]:
        with pytest.raises(InputError, match=message):
            fit(plain(monotone={name: "increasing"}), mixed(50, classes), classes=classes)
    with pytest.raises(InputError, match="without these monotone"):
        fit(plain(monotone={"a": "increasing"}), mixed(50), classes=0, parent=fit(plain(), mixed(50), classes=0))
