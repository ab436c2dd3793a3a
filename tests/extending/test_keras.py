"""A user's Keras model, through the learner."""

import keras
import numpy as np
import pytest

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER
from refit_models.keras_model import warm_start
from refit_models.keras_model.config import KerasConfig
from refit_models.keras_model.train import train
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows, SparseSlot
from tests.scale.threads import in_group

EFFECTS = np.array([0, 50, -50, 20], np.float32)


def rents(count, seed, towns=(0, 1, 2), order=(0, 1, 2, 3)):
    """`order` has the slot's id for each town."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(20, 200, count).astype(np.float32), random.choice(towns, count)
    layout = SlotLayout(dense=("area / m²",), sparse_ints=(SparseSlot(name="town", size=len(order) + 1),))
    ids = SparseRows(np.arange(count + 1), np.array(order, np.int32)[town])
    labels = 1000 + area + EFFECTS[town] + random.normal(0, 5, count).astype(np.float32)
    return LabelledRows(SlotRows(layout, area[:, None], (), (ids,)), labels)


def additive(slots):
    area = (slots.inputs["area / m²"] - 110) / 50
    zeros = keras.layers.Dense(1, kernel_initializer="zeros")
    town = keras.layers.Embedding(slots.categories["town"], 1, "zeros")(slots.inputs["town"])
    return keras.Model(slots.inputs, zeros(area) + town)


def fit(folder, build=additive, rows=None, parent=None, group=SINGLE_WORKER, **settings):
    rows = rents(1024, 0) if rows is None else rows
    config = KerasConfig(**{"epochs": 8, "learning_rate": 0.02, "early_stopping": False} | settings)
    own = [rows.take(np.arange(len(rows))[group.shard(len(rows))])]
    return train(config, build, rows.slots.layout, own, [], classes=0, checkpoints=folder, parent=parent, group=group)


def error(result, rows):
    return np.sqrt(np.mean((result.module.predict(rows.slots)["prediction"][:, 0] - rows.labels) ** 2))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("keras"))


def test_predictions_are_on_the_labels_scale(first):
    assert error(first, rents(500, 1)) < 6


def test_two_workers_train_the_same_model(first, tmp_path):
    rows = rents(50, 1).slots
    for result in in_group(2, lambda group: fit(tmp_path, group=group)):
        assert result.module.predict(rows)["prediction"] == pytest.approx(
            first.module.predict(rows)["prediction"], rel=1e-5
        )


def test_a_warm_start_matches_ids_by_value_and_gains_a_new_one(first, tmp_path):
    warm_start.save(first.network, tmp_path)
    order = (2, 0, 3, 1)
    parent = warm_start.Parent.load(tmp_path, ["town"], lambda slot: np.array([*order, 4]))
    result = fit(tmp_path, rows=rents(256, 2, (0, 1, 2, 3), order), parent=parent, epochs=1, learning_rate=1e-9)
    assert (result.cold_reason, result.network.encoding.sizes) == (None, {"town": 6})
    assert error(result, rents(500, 1, order=order)) == pytest.approx(error(first, rents(500, 1)), rel=1e-4)


def test_other_layers_start_cold(first, tmp_path):
    def wider(slots):
        return keras.Model([slots.inputs["town"]], keras.layers.Dense(1)(slots.embedded("town", 4)))

    warm_start.save(first.network, tmp_path)
    parent = warm_start.Parent.load(tmp_path, ["town"], lambda slot: np.arange(5))
    assert "has changed" in fit(tmp_path, wider, parent=parent, epochs=1).cold_reason


@pytest.mark.parametrize("optimizer", ["sgld", "variational_sgd"])
def test_a_sampler_gives_a_spread_that_grows_far_from_the_data(optimizer, tmp_path):
    result = fit(tmp_path, optimizer=optimizer, sampling={"samples": 8, "thinning": 10, "burnin": 25})
    near = rents(200, 1)
    far = SlotRows(near.slots.layout, near.slots.dense + 2000, (), near.slots.sparse_ints)
    spreads = [np.median(result.module.predict(slots)["std"]) for slots in (near.slots, far)]
    assert error(result, near) < 7 and 0 < 5 * spreads[0] < spreads[1]


class Subclassed(keras.Model):
    def __init__(self, slots):
        super().__init__()
        self.norm, self.drop = keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.01)
        self.dense, self.towns = keras.layers.Dense(1), keras.layers.Embedding(slots.categories["town"], 1)

    def call(self, inputs, training=False):
        return self.dense(self.drop(self.norm(inputs["area / m²"]))) + self.towns(inputs["town"])


def test_a_subclass_with_state_that_no_gradient_trains(tmp_path):
    assert error(fit(tmp_path, Subclassed), rents(500, 1)) < 15


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda slots: keras.Model(
                slots.inputs["town"], keras.layers.Dense(1, "sigmoid")(slots.embedded("town", 3))
            ),
            "ends in an activation",
        ),
        (lambda slots: None, "no Keras 3 model"),
        (lambda slots: keras.Model(slots.inputs["town"], slots.embedded("town", 3)), r"\[rows, 3\], and must give"),
        (lambda slots: keras.Model(x := keras.Input([1], name="mine"), keras.layers.Dense(1)(x)), "'mine' is no slot"),
    ],
)
def test_a_model_that_does_not_fit_the_slots_is_refused(build, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, build)
