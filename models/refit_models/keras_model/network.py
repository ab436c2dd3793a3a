"""A user's model, checked, with what leads from slots to its inputs and from its scores to the label.

The trained model as plain TensorFlow operations and variables.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.embedding.export import served_outputs
from refit_models.embedding.model import Target
from refit_models.embedding.network import slot_arrays, slot_tensors
from refit_models.keras_model.inputs import Encoding, InputEncoder, Slots
from refit_models.slots import SlotRows, SlotTensors
from refit_models.training.arrays import Arrays

Build = Callable[[Slots], keras.Model]


class KerasNetwork:
    """Weights are named by their place among the model's trainable ones."""

    def __init__(self, build: Build, encoding: Encoding, target: Target, example: SlotRows) -> None:
        """A model that has no weights yet makes them on `example`."""
        slots = Slots(encoding, target.outputs)
        model = build(slots)
        if not isinstance(model, keras.Model):
            raise InputError(
                f"model.build returned a {type(model).__module__}.{type(model).__name__}, and no Keras 3 model. "
                "Use `import keras`: beside tf.Transform, `tf.keras` is Keras 2."
            )
        self.model, self.encoding, self.target = model, encoding, target
        self.encode = InputEncoder(encoding, slots, model)
        scores = model(self.encode(slot_tensors(encoding.layout, slot_arrays(example))))
        if (shape := getattr(scores, "shape", None)) != (len(example), target.outputs):
            found = f"the shape {['rows', *shape[1:]]}".replace("'", "") if shape is not None else "several outputs"
            raise InputError(f"model.build: the model gives {found}, and must give [rows, {target.outputs}].")
        if _ends_in_an_activation(model, np.asarray(scores)):
            raise InputError("model.build: the model ends in an activation. Leave that out, and Refit adds its own.")
        if not model.trainable_variables:
            raise InputError("model.build: the model has no weights to train.")

    def scores(self, inputs: Any, weights: Mapping[str, Any], state: Sequence[Any]) -> tf.Tensor:
        """With these values in place of the model's trainable variables and of its others."""
        ordered = [weights[str(place)] for place in range(len(weights))]
        return tf.cast(self.model.stateless_call(ordered, list(state), inputs)[0], tf.float32)


def _ends_in_an_activation(model: keras.Model, scores: np.ndarray) -> bool:
    """A subclass does not say which of its layers is the last, but a softmax shows in the scores."""
    last = model.operations[-1] if isinstance(model, keras.Function) else None
    is_squashed = getattr(last, "activation", keras.activations.linear) is not keras.activations.linear
    return is_squashed or (scores.shape[1] > 1 and scores.min() > 0 and np.allclose(scores.sum(1), 1))


def embedding_weights(model: keras.Model) -> set[int]:
    """The `id` of each weight that has a row for each id."""
    layers = [model]
    found: set[int] = set()
    while layers:
        layer = layers.pop()
        layers += getattr(layer, "layers", None) or [
            one for one in vars(layer).values() if isinstance(one, keras.Layer)
        ]
        if isinstance(layer, keras.layers.Embedding):
            found.update(map(id, layer.weights))
    return found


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
