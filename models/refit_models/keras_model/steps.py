"""The steps that train and validate a user's model, on one worker or several."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.group import Group
from refit_models.keras_model.network import KerasNetwork, embedding_weights
from refit_models.nn.data_parallel import DataParallelStep
from refit_models.nn.inputs import rows_arguments, rows_signature, slot_tensors
from refit_models.nn.steps import BlockRunner, Steps, batches, read_variables, write_variables
from refit_models.nn.targets import losses
from refit_models.slots import LabelledRows
from refit_models.training.arrays import Arrays

_VALIDATION_ROWS = 1024


class KerasSteps(Steps):
    """The steps of a user's model. Its tables are the state that no gradient trains, such as a norm's means."""

    def __init__(self, network: KerasNetwork, batch_size: int, prior_stddev: float, group: Group) -> None:
        super().__init__(batch_size, group, tf.distribute.get_strategy())
        self._network, self._prior_stddev = network, prior_stddev
        self._signature = rows_signature(network.encoding.layout)
        model = network.model
        self.weights = {str(place): weight for place, weight in enumerate(model.trainable_variables)}
        self.averages = {name: tf.Variable(weight.numpy(), trainable=False) for name, weight in self.weights.items()}
        self._state = {str(place): state for place, state in enumerate(model.non_trainable_variables)}
        state = [one.value for one in self._state.values()]
        self._validate = self._traced(
            functools.partial(self._loss, lambda inputs: network.scores(inputs, self.averages, state))
        )

    def read_tables(self, slots: bool = False) -> Arrays:
        return read_variables(self._state)

    def write_tables(self, values: Arrays) -> None:
        write_variables(self._state, values)

    def freeze_embeddings(self, best: Arrays) -> None:
        """Sets the weights to `best`, and leaves `Embedding` layers out of sampling: each sample would copy them."""
        write_variables(self.weights, best)
        frozen = embedding_weights(self._network.model)
        self.weights = {name: weight for name, weight in self.weights.items() if id(weight) not in frozen}

    def training_runner(self, optimizer: Any, mean_weight: float, horizon: int) -> BlockRunner:
        model = self._network.model

        def objective(*batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._loss(lambda inputs: model(inputs, training=True), *batch)
            # `model.losses` are the layers' regularizers. Each worker adds its share, as their gradients are summed.
            return loss, loss / (self.batch_size * mean_weight) + sum(model.losses) / self.group.size

        return self._runner(objective, optimizer, functools.partial(self._update_averages, optimizer, horizon))

    def sampling_runner(self, optimizer: Any, rows: int, mean_weight: float, noise: float) -> BlockRunner:
        centre = read_variables(self.weights)

        def objective(*batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._loss(lambda inputs: self._network.model(inputs, training=False), *batch)
            prior = self._prior_penalty(centre) / (self._prior_stddev**2 * rows * self.group.size)
            return loss, loss / (self.batch_size * mean_weight * noise) + prior

        return self._runner(objective, optimizer, lambda: None)

    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> np.ndarray:
        totals = np.zeros(2)
        for chunk in chunks:
            for batch in batches(chunk, _VALIDATION_ROWS):
                arrays, labels, weights = rows_arguments(batch)
                totals += float(self._validate(arrays, labels, weights)), weights.sum()
        return totals

    def _loss(self, score: Callable[[Any], tf.Tensor], arrays: Any, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Returns the weighted sum of a batch's losses, where `score` leads from the model's inputs to raw scores."""
        network = self._network
        scores = score(network.encode(slot_tensors(network.encoding.layout, arrays)))
        return tf.reduce_sum(weights * losses(network.target, tf.cast(scores, tf.float32), labels))

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Traces a function of one batch. AutoGraph stays on, for Python's control flow in the user's layers."""
        return tf.function(lambda *batch: function(*batch)).get_concrete_function(*self._signature)

    def _runner(
        self, objective: Callable[..., tuple[tf.Tensor, tf.Tensor]], optimizer: Any, after_step: Callable[[], None]
    ) -> BlockRunner:
        """Traces the steps for `objective`, which gives a batch's summed loss and the value to descend on."""
        variables, group = list(self.weights.values()), self.group

        def gradients(*batch: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                loss, total = objective(*batch)
            found = tape.gradient(total, variables, unconnected_gradients="zero")
            return loss, [tf.convert_to_tensor(gradient) for gradient in found]

        def apply(to_variables: list[tf.Tensor]) -> None:
            optimizer.apply(to_variables, variables)
            after_step()

        def whole_step(*batch: Any) -> tf.Tensor:
            loss, to_variables = gradients(*batch)
            apply(to_variables)
            return loss

        if group.size == 1:
            step = self._traced(whole_step)
            return lambda block: sum(float(step(*rows_arguments(rows))) for rows in batches(block, self.batch_size))

        parallel_step = DataParallelStep(group, variables, gradients, apply, self._signature)
        return lambda block: sum(parallel_step(self._own_rows(rows))[0] for rows in batches(block, self.batch_size))

    def _own_rows(self, batch: LabelledRows) -> tuple[Any, ...]:
        """Returns this worker's shard of a batch, as the arguments of a traced step."""
        own = np.arange(len(batch))[self.group.shard(len(batch))]
        # A worker that gets no row computes one of no weight, since layers may not take an empty batch.
        arrays, labels, weights = rows_arguments(batch.take(own if len(own) else np.zeros(1, int)))
        return arrays, labels, weights * bool(len(own))
