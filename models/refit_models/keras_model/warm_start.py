"""What a version keeps so that the next can start from it: plain arrays, and none of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refit_models.keras_model.inputs import UNSEEN, Encoding
from refit_models.keras_model.network import KerasNetwork, embedding_weights
from refit_models.nn.targets import Target
from refit_models.slots import SlotLayout
from refit_models.training.arrays import flatten_arrays, load_arrays, nest_arrays, save_arrays

_FILE = "keras.npz"


def save(network: KerasNetwork, folder: Path) -> None:
    """Writes the model's weights, its encoding and its target, for `Parent.load`."""
    encoding = network.encoding
    weights = {str(place): weight.numpy() for place, weight in enumerate(network.model.weights)}
    about = {"layout": encoding.layout.model_dump(), "scales": encoding.scales, "sizes": encoding.sizes}
    arrays = flatten_arrays({"weights": weights, "ids": encoding.ids})
    save_arrays(folder / _FILE, arrays, about | {"target": network.target.model_dump()})


@dataclass(frozen=True)
class Parent:
    """An earlier version's model, as far as a warm start needs it."""

    encoding: Encoding
    target: Target
    weights: list[np.ndarray]

    @staticmethod
    def load(folder: Path, slots: Collection[str], renumbering: Callable[[str], np.ndarray]) -> Parent:
        """Reads what `save` wrote, and carries the encoding over to the ids of today's `slots`.

        `renumbering` gives, for each of a slot's ids then, today's or -1. Its last is today's for unseen values.
        """
        about, flat = load_arrays(folder / _FILE)
        arrays, ids = nest_arrays(flat), {}
        for name in arrays["ids"].keys() & set(slots):
            today = renumbering(name)
            ids[name] = np.full(today[-1] + 1, UNSEEN, np.int32)
            ids[name][today[today >= 0]] = arrays["ids"][name][today >= 0]
        encoding = Encoding(SlotLayout(**about["layout"]), about["scales"], ids, about["sizes"])
        return Parent(encoding, Target(**about["target"]), list(arrays["weights"].values()))

    def cold_reason(self, network: KerasNetwork) -> str | None:
        """Says why these weights do not fit `network`, or returns None if they do.

        An `Embedding` may have gained rows. Any other change of a shape could put a weight to another use.
        """
        if self.encoding.layout.names != network.encoding.layout.names:
            return "the slots have changed, or which of them have gaps"
        weights, growing = network.model.weights, embedding_weights(network.model)
        if len(weights) != len(self.weights):
            return "the model's layers have changed"
        for weight, old in zip(weights, self.weights, strict=True):
            grown = id(weight) in growing and old.shape[1:] == weight.shape[1:] and len(old) <= weight.shape[0]
            if old.shape != tuple(weight.shape) and not grown:
                return f"the shape of {weight.path} has changed"
        return None

    def copy_weights_to(self, network: KerasNetwork) -> None:
        """Sets the weights of `network`. The new rows of an `Embedding` keep their first values."""
        for weight, old in zip(network.model.weights, self.weights, strict=True):
            weight.assign(old if old.shape == tuple(weight.shape) else np.vstack([old, weight.numpy()[len(old) :]]))
