"""The steps that train and validate a user's model, on one worker or several."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.distributed.group import Group
from refit_models.embedding.network import losses, slot_tensors
from refit_models.embedding.steps import (
    BlockRunner,
    prior_penalty,
    read_variables,
    rows_arguments,
    rows_signature,
    update_averages,
    write_variables,
)
from refit_models.keras_model.network import KerasNetwork, embedding_weights
from refit_models.nn.data_parallel import all_reduce_gradients, pack_gradients, unpack_gradients
from refit_models.slots import LabelledRows
from refit_models.training.arrays import Arrays

_VALIDATION_ROWS = 1024


class KerasSteps:
    """As `embedding.training.steps.Steps`. Its tables are the state that no gradient trains, such as a norm's means."""

    def __init__(self, network: KerasNetwork, batch_size: int, prior_stddev: float, group: Group) -> None:
        self._network, self._batch_size, self._prior_stddev, self._group = network, batch_size, prior_stddev, group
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
        """Before sampling, as every sample would hold a copy of them."""
        write_variables(self.weights, best)
        frozen = embedding_weights(self._network.model)
        self.weights = {name: weight for name, weight in self.weights.items() if id(weight) not in frozen}

    def training_runner(self, optimizer: Any, mean_weight: float, horizon: int) -> BlockRunner:
        model = self._network.model

        def objective(*batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._loss(lambda inputs: model(inputs, training=True), *batch)
            return loss, loss / (self._batch_size * mean_weight) + sum(model.losses) / self._group.size

        return self._runner(objective, optimizer, functools.partial(update_averages, self, optimizer, horizon))

    def sampling_runner(self, optimizer: Any, rows: int, mean_weight: float, noise: float) -> BlockRunner:
        centre = read_variables(self.weights)

        def objective(*batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._loss(lambda inputs: self._network.model(inputs, training=False), *batch)
            prior = prior_penalty(self.weights, centre) / (self._prior_stddev**2 * rows * self._group.size)
            return loss, loss / (self._batch_size * mean_weight * noise) + prior

        return self._runner(objective, optimizer, lambda: None)

    def validate(self, chunks: Iterable[LabelledRows]) -> float | None:
        totals = np.zeros(2)
        for chunk in chunks:
            for batch in _batches(chunk, _VALIDATION_ROWS):
                arrays, labels, weights = rows_arguments(batch)
                totals += float(self._validate(arrays, labels, weights)), weights.sum()
        loss, weight = self._group.all_reduce(totals).tolist()
        return loss / weight if weight else None

    def _loss(self, score: Callable[[Any], tf.Tensor], arrays: Any, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        network = self._network
        scores = score(network.encode(slot_tensors(network.encoding.layout, arrays)))
        return tf.reduce_sum(weights * losses(network.target, tf.cast(scores, tf.float32), labels))

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(lambda *batch: function(*batch)).get_concrete_function(
            *rows_signature(self._network.encoding.layout)
        )

    def _runner(
        self, objective: Callable[..., tuple[tf.Tensor, tf.Tensor]], optimizer: Any, after_step: Callable[[], None]
    ) -> BlockRunner:
        variables, group = list(self.weights.values()), self._group

        def gradients(*batch: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                loss, total = objective(*batch)
            found = tape.gradient(total, variables, unconnected_gradients="zero")
            return loss, [tf.convert_to_tensor(gradient) for gradient in found]

        def apply(loss: Any, summed: list[tf.Tensor]) -> Any:
            optimizer.apply(summed, variables)
            after_step()
            return loss

        if group.size == 1:
            step = self._traced(lambda *batch: apply(*gradients(*batch)))
            return lambda block: sum(float(step(*rows_arguments(rows))) for rows in _batches(block, self._batch_size))

        before_exchange = self._traced(lambda *batch: pack_gradients(*gradients(*batch)))
        after_exchange = tf.function(lambda flat: apply(0, unpack_gradients(flat, [v.shape for v in variables])))

        def shared_step(batch: LabelledRows) -> float:
            own = np.arange(len(batch))[group.shard(len(batch))]
            # A worker that gets no row computes one of no weight, since layers may not take an empty batch.
            arrays, labels, weights = rows_arguments(batch.take(own if len(own) else np.zeros(1, int)))
            loss, summed = all_reduce_gradients(group, before_exchange(arrays, labels, weights * bool(len(own))))
            after_exchange(summed)
            return loss

        return lambda block: sum(map(shared_step, _batches(block, self._batch_size)))


def _batches(rows: LabelledRows, size: int) -> Iterator[LabelledRows]:
    return (rows.take(np.arange(start, min(start + size, len(rows)))) for start in range(0, len(rows), size))
