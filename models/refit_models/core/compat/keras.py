"""The private parts of Keras's optimizers that Refit's subclasses of them use."""

from typing import Any

import keras


def variable_index(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    """The variable's position in the list that the optimizer was built for."""
    return optimizer._get_variable_index(variable)


def adam_moments(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[keras.Variable, keras.Variable]:
    """Adam's moving averages of the variable's gradient and of its square."""
    index = variable_index(optimizer, variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def learning_rate_or_schedule(optimizer: keras.optimizers.Optimizer) -> Any:
    """The optimizer's schedule if it has one, or else its rate. `learning_rate` gives only the present value."""
    return optimizer._learning_rate


def skip_all_reduce(optimizer: keras.optimizers.Optimizer) -> None:
    """Makes the optimizer take gradients as they are. Under a strategy it would sum them over the replicas."""
    optimizer._all_reduce_sum_gradients = lambda gradients_and_variables: gradients_and_variables
