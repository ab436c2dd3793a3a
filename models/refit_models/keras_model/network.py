"""A user's model, checked, with what leads from slots to its inputs and from its scores to the label."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.embedding.network.architecture import Target
from refit_models.embedding.network.inputs import slot_arrays, slot_tensors
from refit_models.keras_model.inputs import Encoding, InputEncoder, Slots
from refit_models.slots import SlotRows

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
