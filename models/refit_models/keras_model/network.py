"""A user's Keras model: `KerasNetwork` builds and checks it for training, and `KerasModule` serves it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.keras_model.inputs import Encoding, InputEncoder, Slots
from refit_models.nn.inputs import slot_arrays, slot_tensors
from refit_models.nn.targets import Target, served_outputs
from refit_models.slots import SlotRows, SlotTensors
from refit_models.training.arrays import Arrays

Build = Callable[[Slots], keras.Model]


class KerasNetwork:
    """A user's model, with the encoding that leads to its inputs and the target that its scores stand for.

    Its weights are named by their place among the model's trainable ones, as Keras's own names differ between builds.

    Args:
        build: The user's function.
        example: A few rows, on which the model's output is checked. A model that has no weights yet makes them there.
    """

    def __init__(self, build: Build, encoding: Encoding, target: Target, example: SlotRows) -> None:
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
        """Returns the raw scores with these values in place of the model's trainable variables and of its others."""
        ordered = [weights[str(place)] for place in range(len(weights))]
        return tf.cast(self.model.stateless_call(ordered, list(state), inputs)[0], tf.float32)


def _ends_in_an_activation(model: keras.Model, scores: np.ndarray) -> bool:
    """Says whether the model squashes its scores, which the loss would then do a second time.

    A subclass does not say which of its layers is the last, but a softmax shows in the scores.
    """
    last = model.operations[-1] if isinstance(model, keras.Function) else None
    is_squashed = getattr(last, "activation", keras.activations.linear) is not keras.activations.linear
    return is_squashed or (scores.shape[1] > 1 and scores.min() > 0 and np.allclose(scores.sum(1), 1))


def embedding_weights(model: keras.Model) -> set[int]:
    """Returns the Python `id` of each weight of an `Embedding` layer, however deep it is nested."""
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
    """A trained model as plain TensorFlow operations and variables. Its outputs are those of `served_outputs`.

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
        # A SavedModel must track the lookup tables of layers such as `IntegerLookup`, since its graph reads them.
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
        """Returns the same outputs as a call, for rows in memory."""
        outputs = self(slot_tensors(rows.layout, slot_arrays(rows)))
        return {name: values.numpy() for name, values in outputs.items()}
