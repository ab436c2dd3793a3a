"""The base of the sampling optimizers: checked arguments, their state, and sparse gradients."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from refit_models.core.compat.keras import learning_rate_or_schedule, variable_index
from refit_models.core.errors import InputError

Tensor = Any
Rate = Any  # a number, a constant tensor, a variable or a schedule


def checked_number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """Returns the argument `name` as a float, and refuses one that is not finite or lies outside the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"`{name}` must be a number {bounds}, not {value!r}.")
    if math.isinf(value):
        raise InputError(f"`{name}` must be finite.")
    return float(value)


def checked_count(name: str, value: Any, low: int) -> int:
    """Returns the argument `name` as an int, and refuses one that is not whole or lies below `low`."""
    if not checked_number(name, value, low).is_integer():
        raise InputError(f"`{name}` must be a whole number, not {value!r}.")
    return int(value)


class _VariableSchedule(LearningRateSchedule):
    """A variable, or a function of nothing, as a schedule. Keras itself takes no variable for a rate."""

    def __init__(self, name: str, source: Any) -> None:
        self._name, self._read = name, source if callable(source) else lambda: source

    def __call__(self, step: Tensor) -> Tensor:
        rate = tf.convert_to_tensor(self._read())
        with tf.control_dependencies([tf.debugging.Assert(rate >= 0, [f"`{self._name}` must be at least 0:", rate])]):
            return tf.identity(rate)

    def get_config(self) -> dict[str, Any]:
        return {}


def checked_rate(name: str, rate: Rate) -> float | LearningRateSchedule:
    """Returns a rate in a form that Keras takes, from a number, a tensor, a variable, a schedule or its config."""
    if isinstance(rate, LearningRateSchedule):
        return rate
    if isinstance(rate, dict):
        return keras.optimizers.schedules.deserialize(rate)
    if isinstance(rate, tf.Variable | keras.Variable) or callable(rate):
        return _VariableSchedule(name, rate)
    if tf.is_tensor(rate) and rate.shape.rank == 0:
        rate = tf.get_static_value(rate)
    return checked_number(name, rate, 0)


def serialized_rate(rate: Rate) -> float | dict[str, Any]:
    """Returns a rate for `get_config`: a schedule's config, and for anything else its present value."""
    if isinstance(rate, _VariableSchedule):
        return float(rate(0))
    return keras.optimizers.schedules.serialize(rate) if isinstance(rate, LearningRateSchedule) else float(rate)


class SamplingOptimizer(keras.optimizers.Optimizer):
    """The base class of the samplers. A subclass gives `initial_state` and the rule `_update`.

    With a sparse gradient, the rule sees and moves only the rows that it names.
    """

    initial_state: tuple[tuple[str, str], ...]
    """The name and the initializer of each state variable that a weight gets."""

    def __init__(self, learning_rate: Rate, preconditioner_decay_rate: float, burnin: int, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.preconditioner_decay_rate = checked_number("preconditioner_decay_rate", preconditioner_decay_rate, 0, 1)
        self.burnin = checked_count("burnin", burnin, 0)

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        # In float16 the square of a gradient below 2·10⁻⁴ is zero, so state is never narrower than float32.
        self._state = [
            [
                self.add_variable(
                    variable.shape,
                    initializer,
                    dtype="float64" if variable.dtype == "float64" else "float32",
                    name=f"{name}_{index}",
                )
                for name, initializer in self.initial_state
            ]
            for index, variable in enumerate(variables)
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = variable_index(self, variable)
        state = self._state[index]
        dtype = state[0].dtype
        rate = tf.cast(learning_rate, dtype)
        if isinstance(gradient, tf.IndexedSlices):
            # A row may be named several times. The rule is not linear, so it must see the sum, once.
            rows, row_of_entry = tf.unique(gradient.indices)
            row_gradients = tf.math.unsorted_segment_sum(tf.cast(gradient.values, dtype), row_of_entry, tf.size(rows))
            row_state = [tf.gather(part.value, rows) for part in state]
            row_update, new_row_state = self._update(row_gradients, row_state, rate, index)
            update = tf.IndexedSlices(row_update, rows)
            new_state = [tf.IndexedSlices(values, rows) for values in new_row_state]
        else:
            old_state = [tf.convert_to_tensor(part) for part in state]
            update, new_state = self._update(tf.cast(gradient, dtype), old_state, rate, index)
        for part, values in zip(state, new_state, strict=True):
            self.assign(part, values)
        self.assign_add(variable, update)

    def _update(self, gradient: Tensor, state: list[Tensor], rate: Tensor, index: int) -> tuple[Tensor, list[Tensor]]:
        """Returns what to add to weight number `index`, and its new state."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "learning_rate": serialized_rate(learning_rate_or_schedule(self)),
            "preconditioner_decay_rate": self.preconditioner_decay_rate,
            "burnin": self.burnin,
        }
