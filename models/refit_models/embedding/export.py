"""The trained model as plain TensorFlow operations that run on any CPU."""

import numpy as np
import tensorflow as tf

from refit_models.embedding.model import EmbeddingModel
from refit_models.embedding.network import InputEncoder, forward
from refit_models.nn.inputs import slot_arrays, slot_tensors
from refit_models.nn.lookup import look_up
from refit_models.nn.targets import served_outputs
from refit_models.slots import SlotRows, SlotTensors


class EmbeddingModule(tf.Module):
    """A model as a `tf.Module`. It gives `probabilities`, `[rows, classes]`, or a `prediction`, `[rows, 1]`.

    With posterior samples that is their mean, and `std`, `[rows, 1]`, is their deviation: of the target, or of the
    predicted class's probability.
    """

    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__()
        self._architecture = model.architecture
        self._encode_numbers = model.numbers.__call__
        self._sampled = bool(model.samples)
        with tf.device("/CPU:0"):
            self._encoder = InputEncoder(model)
            self._tables = {name: tf.Variable(table, trainable=False) for name, table in model.tables.items()}
            self._weights = {
                name: tf.Variable(value, trainable=False) for name, value in (model.samples or model.weights).items()
            }

    def __call__(self, slots: SlotTensors) -> dict[str, tf.Tensor]:
        architecture = self._architecture
        numbers, ids, weights = self._encoder(slots)
        vectors = {
            feature.name: look_up(
                self._tables[feature.table.table_name], feature, ids[feature.name], weights.get(feature.name)
            )
            for feature in architecture.spec.features
        }
        output = forward(architecture, self._weights, self._encode_numbers(numbers), vectors)
        return served_outputs(architecture, output, self._sampled)

    def predict(self, rows: SlotRows) -> dict[str, np.ndarray]:
        """Returns the same outputs as a call, for rows in memory."""
        outputs = self(slot_tensors(self._architecture.layout, slot_arrays(rows)))
        return {name: values.numpy() for name, values in outputs.items()}
