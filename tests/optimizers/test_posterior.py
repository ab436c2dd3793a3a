"""Bayesian linear regression, whose posterior is known: unit noise and a standard normal prior."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from refit_models.optimizers import SGLD, VariationalSGD

ROWS, BATCH, CHAINS = 2000, 20, 64
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 3)) * [0.5, 1, 2]
Y = X @ [1.0, -2.0, 0.5] + _random.normal(size=ROWS)
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(3))
MEAN = COVARIANCE @ X.T @ Y


def sample(optimizer, steps, start):
    """The second half of independent chains, `[steps, chains, weights]`. Each row of the variable is a chain."""
    theta = keras.Variable(np.broadcast_to(start, (CHAINS, 3)), dtype="float32")
    optimizer.build([theta])
    x, y = tf.constant(X, tf.float32), tf.constant(Y, tf.float32)

    def step(_, index):
        rows = tf.random.stateless_uniform([CHAINS, BATCH], [index, 1], 0, ROWS, tf.int32)
        batch = tf.gather(x, rows)
        residuals = tf.reduce_sum(batch * theta.value[:, None], -1) - tf.gather(y, rows)
        optimizer.apply([tf.reduce_mean(batch * residuals[..., None], 1) + theta.value / ROWS], [theta])
        return theta.value.read_value()

    chains = tf.function(lambda: tf.scan(step, tf.range(steps), theta.value.read_value()), jit_compile=True)()
    return chains.numpy()[steps // 2 :].astype(np.float64)


def test_sgld_finds_the_posterior_mean_and_variance():
    # Batch noise adds a share of ηN²√v/4 to the variance: here at most 9%.
    samples = sample(SGLD(4e-4 / ROWS, 0.99, num_pseudo_batches=ROWS, seed=0), steps=50_000, start=0)
    assert np.all(np.abs(samples.mean((0, 1)) - MEAN) < 0.1 * np.sqrt(np.diag(COVARIANCE)))
    np.testing.assert_allclose(samples.var((0, 1)), np.diag(COVARIANCE), rtol=0.2)


@pytest.mark.parametrize("single", [False, True])
def test_variational_sgd_has_the_rates_and_the_spread_of_the_theory(single):
    optimizer = VariationalSGD(BATCH, ROWS, 1.0, 0.995, burnin=1000, use_single_learning_rate=single)
    samples = sample(optimizer, steps=6000, start=MEAN)
    noise = np.var(X * (X @ MEAN - Y)[:, None], axis=0)  # C: the variance of one example's gradient
    best = 2 * BATCH / (ROWS * (noise.mean() if single else noise))
    estimate = optimizer.variables[-1].numpy()
    np.testing.assert_allclose(2 / (ROWS * estimate.mean(None if single else 0)), best, rtol=0.05)
    # Constant SGD on a quadratic of curvature A settles at variance εC/(2SA). At each coordinate's own best rate
    # that is 1/(NA), the posterior's.
    spread = best * noise / (2 * BATCH * np.mean(X**2, axis=0)) if single else np.diag(COVARIANCE)
    np.testing.assert_allclose(samples.var((0, 1)), spread, rtol=0.1)
    assert np.all(np.abs(samples.mean((0, 1)) - MEAN) < 0.1 * np.sqrt(spread))
