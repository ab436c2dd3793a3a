"""Each update against its formula, and the optimizers as Keras objects."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.optimizers import SGLD, VariationalSGD

GRADIENTS = np.random.default_rng(0).normal(0.1, 0.3, size=(5, 4, 2)).astype(np.float16).astype(np.float64)
TOLERANCE = {"float16": 3e-3, "float32": 1e-6, "float64": 1e-12}


def sgld_by_formula(gradients, rate=0.125, rho=0.9, n=3):
    theta, v = 0, 1
    for g in gradients:
        v = rho * v + (1 - rho) * g**2
        theta = theta - rate * 0.5 * g * n / np.sqrt(v + 1e-8)
    return theta


def variational_by_formula(gradients, cap=0.5, rho=0.9, n=500, pool=lambda s: s):
    theta, m, s = 0, gradients[0], np.zeros_like(gradients[0])
    for step, g in enumerate(gradients):
        d = g - m
        m, s = m + (1 - rho) * d, rho * (s + (1 - rho) * d**2)
        theta = theta - np.minimum(2 / (n * np.clip(pool(s), 1e-12, 1e12)), 2**-6 if step < 2 else cap) * g
    return theta


def sgld(rate=0.125, **options):
    return SGLD(rate, preconditioner_decay_rate=0.9, num_pseudo_batches=3, **options)


def variational(rate=0.5, **options):
    return VariationalSGD(8, 500, rate, 0.9, burnin=2, burnin_max_learning_rate=2**-6, **options)


both = pytest.mark.parametrize(("make", "formula"), [(sgld, sgld_by_formula), (variational, variational_by_formula)])


def run(optimizer, gradients, dtype="float32"):
    theta = keras.Variable(np.zeros(gradients[0].shape), dtype=dtype)
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, dtype)], [theta])
    return theta.numpy()


def test_the_first_sgld_step_is_the_classic_one():
    moved = run(SGLD(3, preconditioner_decay_rate=0.53), np.full((1, 1), 0.1))
    assert moved == pytest.approx(-3 * 0.5 * 0.1 / np.sqrt(0.53 + 0.47 * 0.01 + 1e-8))


@both
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_dense_updates_follow_the_formula(make, formula, dtype):
    optimizer = make()
    np.testing.assert_allclose(run(optimizer, GRADIENTS, dtype), formula(GRADIENTS), atol=TOLERANCE[dtype])
    assert optimizer.variables[-1].dtype == ("float64" if dtype == "float64" else "float32")


@both
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_sparse_updates_add_up_repeats_and_leave_other_rows(make, formula, dtype):
    optimizer, theta = make(), tf.Variable(tf.zeros([6, 2], dtype))
    for gradient in GRADIENTS:
        optimizer.apply([tf.IndexedSlices(tf.constant(gradient, dtype), tf.constant([4, 1, 4, 0]))], [theta])
    expected = np.zeros((6, 2))
    expected[[4, 1, 0]] = formula(np.stack([GRADIENTS[:, 0] + GRADIENTS[:, 2], GRADIENTS[:, 1], GRADIENTS[:, 3]], 1))
    np.testing.assert_allclose(theta.numpy(), expected, atol=TOLERANCE[dtype])


@both
@pytest.mark.parametrize("xla", [False, True])
def test_compiled_updates_follow_the_formula(make, formula, xla):
    optimizer, theta = make(), keras.Variable(np.zeros((4, 2), "float32"))
    optimizer.build([theta])
    step = tf.function(lambda gradient: optimizer.apply([gradient], [theta]), jit_compile=xla)
    for gradient in GRADIENTS:
        step(tf.constant(gradient, "float32"))
    np.testing.assert_allclose(theta.numpy(), formula(GRADIENTS), atol=1e-6)


def test_a_single_rate_averages_the_variance():
    moved = run(variational(use_single_learning_rate=True), GRADIENTS)
    np.testing.assert_allclose(moved, variational_by_formula(GRADIENTS, pool=np.mean), atol=1e-6)


@both
@pytest.mark.parametrize("kind", ["tensorflow", "keras", "schedule"])
def test_a_rate_may_be_a_variable_or_a_schedule(make, formula, kind):
    if kind == "schedule":
        optimizer = make(keras.optimizers.schedules.PiecewiseConstantDecay([99], [0.0625, 1.0]))
    else:
        rate = tf.Variable(1.0) if kind == "tensorflow" else keras.Variable(1.0)
        optimizer = make(rate)
        rate.assign(0.0625)
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    for each in (optimizer, copy):
        np.testing.assert_allclose(run(each, GRADIENTS), formula(GRADIENTS, 0.0625), atol=1e-6)


def test_noise_starts_after_burnin_and_is_standard_normal():
    optimizer = SGLD(0.25, preconditioner_decay_rate=1, burnin=2, seed=0)
    weights = [keras.Variable(np.zeros(40_000, "float32")) for _ in range(2)]
    draws = []
    for _ in range(4):
        optimizer.apply([tf.zeros(40_000)] * 2, weights)
        draws += [weight.numpy() / np.sqrt(0.25) for weight in weights]
        for weight in weights:
            weight.assign(tf.zeros(40_000))
    assert not np.any(draws[:4])
    np.testing.assert_allclose(np.mean(draws[4:], axis=1), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(draws[4:]), np.eye(4), atol=0.03)


def test_instances_share_noise_only_through_a_seed():
    first, second, seeded, again = (run(sgld(burnin=0, seed=seed), GRADIENTS) for seed in (None, None, 7, 7))
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(seeded, again)


@pytest.mark.parametrize("make", [lambda: sgld(1e-3, burnin=1, seed=1), variational])
def test_a_saved_keras_model_goes_on_as_if_unbroken(make, tmp_path):
    x, y = GRADIENTS[:, :, 0], GRADIENTS[:, 0, 1]
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.compile(make(), "mse", run_eagerly=True)
    for _ in range(3):
        model.train_on_batch(x, y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(x, y)
    np.testing.assert_allclose(loaded.get_weights()[0], model.get_weights()[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "name", "value"),
    [
        (SGLD, "learning_rate", -1),
        (SGLD, "learning_rate", "fast"),
        (SGLD, "preconditioner_decay_rate", 1.1),
        (SGLD, "num_pseudo_batches", 0),
        (SGLD, "burnin", 2.5),
        (SGLD, "diagonal_bias", float("nan")),
        (VariationalSGD, "batch_size", 0),
        (VariationalSGD, "total_num_examples", -5),
        (VariationalSGD, "max_learning_rate", float("inf")),
        (VariationalSGD, "burnin_max_learning_rate", -1.0),
    ],
)
def test_a_bad_argument_is_named(optimizer, name, value):
    required = {"learning_rate": 0.1} if optimizer is SGLD else {"batch_size": 1, "total_num_examples": 1}
    with pytest.raises(InputError, match=f"`{name}`"):
        optimizer(**required | {name: value})


@pytest.mark.parametrize("make", [lambda rate: SGLD(rate, seed=0), lambda rate: VariationalSGD(8, 500, rate, burnin=0)])
@pytest.mark.parametrize("traced", [lambda function: function, tf.function])
def test_a_constant_tensor_is_a_rate_and_a_variable_may_not_turn_negative(make, traced):
    def stepper(rate):
        optimizer, weight = make(rate), keras.Variable([1.0])
        optimizer.build([weight])
        return traced(lambda: optimizer.apply([tf.ones(1)], [weight])), weight

    (step, weight), (plain_step, expected) = stepper(tf.constant(0.125)), stepper(0.125)
    step(), plain_step()
    assert weight.numpy() == expected.numpy() != 1
    with pytest.raises(InputError, match="at least 0"):
        make(tf.constant(-0.1))

    step, weight = stepper(rate := tf.Variable(0.125))
    step()
    rate.assign(-0.125)
    with pytest.raises(tf.errors.InvalidArgumentError, match="learning_rate` must be at least 0"):
        step()
    assert weight.numpy() == expected.numpy()
