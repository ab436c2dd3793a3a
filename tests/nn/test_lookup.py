"""The CPU back end against TensorFlow's own lookup, the TPU's update rules and TensorFlow's checkpoints."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from refit_models.embedding import EmbeddingConfigSpec, Feature, SparseLookup, Table, TableOptimizer

API = tf.tpu.experimental.embedding


def sparse(rows, dtype):
    return tf.ragged.constant(rows, dtype, ragged_rank=1).to_sparse()


def table(combiner="mean", name="t"):
    return Table(name=name, vocabulary_size=6, dimension=3, combiner=combiner)


def by_tensorflow(spec, tables, ids, weights):
    configs = spec.feature_configs()
    values = {config.table: tables[config.table.name] for config in configs.values()}
    return API.serving_embedding_lookup(ids, {name: weights.get(name) for name in ids}, values, configs)


entries = st.tuples(st.integers(0, 5), st.sampled_from([-1.0, 0.0, 0.5, 1.0, 3.0]))


@pytest.mark.parametrize("combiner", ["mean", "sum", "sqrtn"])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(rows=st.lists(st.lists(entries, max_size=4), min_size=1, max_size=4).filter(any))
def test_lookups_equal_tensorflows(combiner, rows):
    features = [Feature(name=name, table=table(combiner)) for name in ("plain", "weighted")]
    spec = EmbeddingConfigSpec([*features, Feature(name="cut", table=table(combiner), max_sequence_length=3)], "sgd")
    ids = dict.fromkeys(["plain", "weighted", "cut"], sparse([[id_ for id_, _ in row] for row in rows], tf.int64))
    weights = {"weighted": sparse([[weight for _, weight in row] for row in rows], tf.float32)}
    lookup = SparseLookup(spec)
    lookup.enqueue(ids, weights, training=False)
    expected = by_tensorflow(spec, lookup.variables, ids, weights)
    for name, vectors in lookup.dequeue().items():
        np.testing.assert_allclose(vectors, expected[name], atol=1e-5)


def sgd(state, g):
    return g


def adagrad(state, g):
    state["accumulators"] += g**2
    return g / np.sqrt(state["accumulators"])


def adam(state, g):
    """As optimization_parameters.proto has it: lazy, ε inside the root, and no bias correction."""
    state["momenta"] += (1 - 0.9) * (g - state["momenta"])
    state["velocities"] += (1 - 0.999) * (g**2 - state["velocities"])
    return state["momenta"] / np.sqrt(state["velocities"] + 0.01**2)


@pytest.mark.parametrize("rule", [sgd, adagrad, adam])
@pytest.mark.parametrize(("combiner", "limit"), [("mean", None), ("sum", 0.4), ("sqrtn", None)])
def test_updates_follow_the_tpus_rules(rule, combiner, limit):
    features = [Feature(name=name, table=table(combiner), max_sequence_length=2 * (name == "c")) for name in "abc"]
    spec = EmbeddingConfigSpec(features, TableOptimizer(name=rule.__name__, learning_rate=0.3, epsilon=0.01), limit)
    lookup = SparseLookup(spec)
    expected = {name.partition("/")[2]: value for name, value in lookup.read(slots=True).items()}
    assert np.all(expected.get("accumulators", 0.1) == pytest.approx(0.1))
    random = np.random.default_rng(0)
    for first in (0, 2, 0):  # row 5 is never read, and rows 0 and 1 sit out a step
        ids = dict.fromkeys("abc", sparse([[first, first + 1, first], [], [first + 2, first + 1]], tf.int64))
        weights = {"b": sparse([[0.5, 2, 1], [], [3, -1]], tf.float32)}
        values = tf.Variable(expected[""])
        with tf.GradientTape() as tape:
            vectors = by_tensorflow(spec, {"tbl_t": values}, ids, weights)
        gradients = {name: tf.constant(random.normal(size=vectors[name].shape), tf.float32) for name in ids}
        rows = slice(first, first + 3)
        gradient = tf.convert_to_tensor(tape.gradient(vectors, values, gradients)).numpy()[rows]
        moved = expected[""][rows] - 0.3 * rule({name: value[rows] for name, value in expected.items()}, gradient)
        expected[""][rows] = moved.clip(-limit, limit) if limit else moved

        lookup.enqueue(ids, weights, training=True)
        lookup.apply_gradients(gradients)
    for name, value in lookup.read(slots=True).items():
        np.testing.assert_allclose(value, expected[name.partition("/")[2]], atol=1e-5)


@pytest.mark.parametrize("kind", [API.TPUEmbedding, API.TPUEmbeddingForServing])
@pytest.mark.parametrize(
    ("optimizer", "slots"), [("sgd", []), ("adagrad", [".Saccumulators"]), ("adam", [".Smomenta", ".Svelocities"])]
)
def test_a_checkpoint_goes_to_tensorflows_object_and_back(kind, optimizer, slots, tmp_path):
    spec = EmbeddingConfigSpec({"a": table(name="x"), "b": table(name="y")}, optimizer)
    ours, random = SparseLookup(spec), np.random.default_rng(0)
    values = {name: random.random((6, 3), np.float32) for name in ours.read(slots=True)}
    ours.write(values)
    ours.save(tmp_path / "ours")
    stored = {key.split("/")[1] for key, shape in tf.train.list_variables(str(tmp_path / "ours")) if shape}
    assert stored == {name + slot for name in ("tbl_x", "tbl_y") for slot in ["", *slots]}

    theirs = kind(spec.feature_configs(), spec.tpu_optimizer())
    theirs.build()
    tf.train.Checkpoint(embedding=theirs).read(str(tmp_path / "ours")).expect_partial()
    for config, variable in theirs.embedding_tables.items():
        np.testing.assert_array_equal(variable, values[config.name])

    tf.train.Checkpoint(embedding=theirs).write(str(tmp_path / "theirs"))
    back = SparseLookup(spec)
    back.restore(tmp_path / "theirs")
    np.testing.assert_equal(back.read(slots=True), values)


def test_a_checkpoint_without_a_table_is_refused(tmp_path):
    SparseLookup(EmbeddingConfigSpec({"a": table(name="x")}, "sgd")).save(tmp_path / "other")
    with pytest.raises(AssertionError, match="not bound to checkpointed values"):
        SparseLookup(EmbeddingConfigSpec({"a": table(name="y")}, "sgd")).restore(tmp_path / "other")


def test_a_classic_checkpoint_loads_by_its_names(tmp_path):
    spec = EmbeddingConfigSpec({"a": table(name="x")}, "adam")
    classic = {"model/x": 1.0, "model/x/Adam/m": 2.0, "model/x/Adam/v": 3.0}
    values = [tf.fill([6, 3], value) for value in classic.values()]
    tf.raw_ops.SaveV2(prefix=f"{tmp_path}/old", tensor_names=list(classic), shape_and_slices=[""] * 3, tensors=values)
    lookup, old = SparseLookup(spec), tf.train.load_checkpoint(f"{tmp_path}/old")
    lookup.write({name: old.get_tensor(key) for name, key in spec.classic_names("model").items()})
    means = {name: value.mean() for name, value in lookup.read(slots=True).items()}
    assert means == {"tbl_x": 1, "tbl_x/momenta": 2, "tbl_x/velocities": 3}
