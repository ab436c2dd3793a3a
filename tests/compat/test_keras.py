"""A failure here means that Keras changed a private name. Adapt `refit_models/compat/keras.py`."""

import keras
import numpy as np

from refit_models.core.compat.keras import adam_moments, learning_rate_or_schedule, variable_index


def test_get_variable_index_still_counts_variables_in_the_order_of_build():
    variables = [keras.Variable(np.zeros(size, np.float32)) for size in (2, 3)]
    optimizer = keras.optimizers.SGD()
    optimizer.build(variables)
    assert [variable_index(optimizer, variable) for variable in variables] == [0, 1]


def test_adam_still_keeps_its_moments_in_momentums_and_velocities():
    variables = [keras.Variable(np.zeros(1, np.float32)) for _ in range(2)]
    optimizer = keras.optimizers.Adam(beta_1=0.5, beta_2=0.75)
    optimizer.apply([keras.ops.ones(1), 6 * keras.ops.ones(1)], variables)
    mean, square = adam_moments(optimizer, variables[1])
    np.testing.assert_allclose([mean.numpy(), square.numpy()], [[0.5 * 6], [0.25 * 6**2]])


def test_an_optimizer_still_keeps_its_schedule_in_learning_rate():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 10, 0.5)
    assert learning_rate_or_schedule(keras.optimizers.SGD(schedule)) is schedule
    assert float(learning_rate_or_schedule(keras.optimizers.SGD(0.5))) == 0.5
