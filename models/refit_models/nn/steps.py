"""What `TrainingLoop` needs of a network: its variables, and steps that train, sample and validate it.

A *block* is a run of shuffled rows that makes several batches. The loop hands over a block at a time, so a network
may run all of its steps in one call of a graph.
"""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.group import Group
from refit_models.slots import LabelledRows
from refit_models.training.arrays import Arrays

BlockRunner = Callable[[LabelledRows], float]
"""Takes a step for each batch of a block, and returns the weighted sum of the rows' losses."""


class Steps(abc.ABC):
    """The base class of a network in training.

    Its state is in two parts. `weights` are trained by the loop's optimizer. The *tables* are all the rest, which
    the network updates itself: embedding tables, or a normalization's moving means.

    Args:
        batch_size: The rows of a step, over all workers and devices.
        group: The workers. Each is given whole blocks to learn from, and its own shard of the validation rows.
        strategy: The one under which the variables are made.
    """

    weights: dict[str, Any]
    averages: dict[str, Any]
    """A moving average of `weights`. It is what is validated and kept, as it is free of the last steps' noise."""

    def __init__(self, batch_size: int, group: Group, strategy: tf.distribute.Strategy) -> None:
        self.batch_size, self.group, self.strategy = batch_size, group, strategy

    @abc.abstractmethod
    def read_tables(self, slots: bool = False) -> Arrays:
        """Returns copies of the tables. With `slots`, also of their optimizer's state, which a checkpoint needs."""

    @abc.abstractmethod
    def write_tables(self, values: Arrays) -> None:
        """Sets the tables to what `read_tables` returned."""

    @abc.abstractmethod
    def training_runner(self, optimizer: keras.optimizers.Optimizer, mean_weight: float, horizon: int) -> BlockRunner:
        """Returns the steps that descend on the mean loss.

        Args:
            optimizer: Built for `weights`.
            mean_weight: The mean of the training rows' weights. The loss is divided by it, so that their unit does
                not act as a learning rate.
            horizon: About how many steps `averages` spans.
        """

    @abc.abstractmethod
    def sampling_runner(
        self, optimizer: keras.optimizers.Optimizer, rows: int, mean_weight: float, noise: float
    ) -> BlockRunner:
        """Returns the steps on the negative log posterior of `weights`, over `rows`. The tables are frozen.

        The prior is centred on the present weights: one centred on zero and narrow enough to hold the chain would
        undo much of what has been learned.

        Args:
            optimizer: A sampler, built for `weights`.
            rows: The number of training rows.
            mean_weight: As for `training_runner`.
            noise: The variance of a regression's residuals, and 1 for classes.
        """

    def validate(self, chunks: Iterable[LabelledRows]) -> float | None:
        """Returns the mean loss of `averages` on all workers' rows, or None if no row has any weight."""
        loss, weight = self.group.all_reduce(self._loss_and_weight(chunks)).tolist()
        return loss / weight if weight else None

    @abc.abstractmethod
    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> np.ndarray:
        """Returns float64 `[2]`: the weighted sum of the losses of `averages`, and the sum of the rows' weights."""

    def _update_averages(self, optimizer: keras.optimizers.Optimizer, horizon: int) -> None:
        # The window starts at one step and grows by one in eight, so the untrained weights are soon forgotten.
        rate = 1 / tf.minimum(1 + tf.cast(optimizer.iterations, tf.float32) / 8, horizon)
        for name, mean in self.averages.items():
            mean.assign_add(rate * (self.weights[name] - mean))

    def _prior_penalty(self, centre: Arrays) -> tf.Tensor:
        """Returns the negative log of a normal prior with variance 1/fan-in: Σ fan-in · ½‖weight − centre‖²."""
        return sum(tf.nn.l2_loss(value - centre[name]) * self._fan_in(name) for name, value in self.weights.items())

    def _fan_in(self, name: str) -> int:
        """Returns the number of a kernel's inputs, and 1 for any other weight."""
        shape = self.weights[name].shape
        return shape[0] if len(shape) == 2 else 1


def batches(rows: LabelledRows, size: int) -> Iterator[LabelledRows]:
    """Cuts the rows, in their order, into batches of `size`. The last may be shorter."""
    return (rows.take(np.arange(start, min(start + size, len(rows)))) for start in range(0, len(rows), size))


def read_variables(variables: Mapping[str, Any]) -> Arrays:
    return {name: variable.numpy() for name, variable in variables.items()}


def write_variables(variables: Mapping[str, Any], values: Arrays) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
