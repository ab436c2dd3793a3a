"""The trained model as plain TensorFlow operations and variables."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from refit_models.embedding.export import served_outputs
from refit_models.embedding.network.inputs import slot_arrays, slot_tensors
from refit_models.keras_model.network import KerasNetwork
from refit_models.slots import SlotRows, SlotTensors
from refit_models.training.arrays import Arrays


class KerasModule(tf.Module):
    """Its outputs are those of `EmbeddingModule`.

    It holds copies of the weights: TensorFlow Serving cannot restore Keras 3's own variables from a plain module.
    """

    def __init__(self, network: KerasNetwork, samples: Arrays) -> None:
        """`samples` has, for the weights that were sampled, each sample along a first axis."""
        super().__init__()
        model, self._network, self._encode = network.model, network, network.encode
        trained = {str(place): weight.numpy() for place, weight in enumerate(model.trainable_variables)}
        self._weights = {name: tf.Variable(values) for name, values in trained.items() if name not in samples}
        self._samples = {name: tf.Variable(values) for name, values in samples.items()}
        self._state = [tf.Variable(state.numpy()) for state in model.non_trainable_variables]
        parts = tf.train.TrackableView(model).descendants()
        self._tables = [part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)]

    def __call__(self, slots: SlotTensors) -> dict[str, tf.Tensor]:
        inputs = self._encode(slots)

        def scores(sample: dict[str, tf.Tensor]) -> tf.Tensor:
            return self._network.scores(inputs, {**self._weights, **sample}, self._state)

        samples = {name: tf.convert_to_tensor(values) for name, values in self._samples.items()}
        found = tf.map_fn(scores, samples, fn_output_signature=tf.float32) if samples else scores({})
        return served_outputs(self._network.target, found, sampled=bool(samples))

    def predict(self, rows: SlotRows) -> dict[str, np.ndarray]:
        """The same, for rows in memory."""
        outputs = self(slot_tensors(rows.layout, slot_arrays(rows)))
        return {name: values.numpy() for name, values in outputs.items()}
