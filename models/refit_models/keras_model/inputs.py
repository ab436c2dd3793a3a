"""The slots as a Keras model takes them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.nn.inputs import LARGEST, categorical_slots, fit_encoding
from refit_models.nn.statistics import RowStatistics
from refit_models.slots import SlotLayout, SlotTensors

GAP, UNSEEN, _FIRST_ID = 0, 1, 2
_MISSING, _WEIGHTS = "{}_missing", "{}_weights"


@dataclass(frozen=True)
class Encoding:
    """What was learnt from the training rows to turn slots into a model's inputs: scales, and the model's ids."""

    layout: SlotLayout
    scales: dict[str, tuple[float, float]]
    """For each number, its centre and spread in training."""
    ids: dict[str, np.ndarray]
    """For each categorical slot, the model's id for each of the slot's."""
    sizes: dict[str, int]
    """For each categorical slot, the number of the model's ids. It never shrinks, so a parent's rows still fit."""

    @staticmethod
    def fit(layout: SlotLayout, statistics: RowStatistics, min_count: int, parent: Encoding | None = None) -> Encoding:
        """Scales the numbers, and numbers the values that are in `min_count` rows or more.

        What a `parent` has scaled or numbered stays so. Its `ids` must be for today's slots.
        """
        numbers = fit_encoding(statistics.numbers)
        found = zip(layout.numbers, numbers.centre.tolist(), numbers.scale.tolist(), strict=True)
        known = parent or Encoding(layout, {}, {}, {})
        ids, sizes = {}, {}
        for name, counts in statistics.id_counts.items():
            own = known.ids.get(name, np.full(len(counts), UNSEEN, np.int32)).copy()
            new = np.flatnonzero((own == UNSEEN) & (counts >= min_count))
            new = new[new < len(counts) - 1]  # the slot's last id stands for unseen values
            # New values take the lowest ids that are free.
            own[new] = np.setdiff1d(np.arange(_FIRST_ID, _FIRST_ID + len(counts)), own)[: len(new)]
            ids[name], sizes[name] = own, max(int(own.max()) + 1, known.sizes.get(name, 0))
        scales = {name: known.scales.get(name, (centre, scale)) for name, centre, scale in found}
        return Encoding(layout, scales, ids, sizes)

    @property
    def with_gaps(self) -> list[str]:
        """The numbers that were missing in some training rows."""
        return [name for name in self.scales if name not in self.layout.dense]


class Slots:
    """What a job's `build` gets. Its model may take any of `inputs`, and gives `[rows, outputs]` raw scores."""

    inputs: dict[str, keras.KerasTensor]
    """A `keras.Input` for each name in `numbers`, `categories` and `lists`, and `NAME_weights` for a weighted list."""
    numbers: tuple[str, ...]
    """float32 `[rows, 1]`. A gap holds the mean, and a number with gaps in training has a flag `NAME_missing` too."""
    categories: dict[str, int]
    """int32 `[rows]`, each with its number of ids. 0 is a gap, and 1 a rare or unseen value."""
    lists: dict[str, int]
    """int32 `[rows, items]`, padded with 0. Text is a list of its words and word pairs."""
    outputs: int
    """1 for a regression and for two classes, and otherwise the number of classes."""

    def __init__(self, encoding: Encoding, outputs: int) -> None:
        slots, self._scales = categorical_slots(encoding.layout), encoding.scales
        self.numbers = (*encoding.scales, *map(_MISSING.format, encoding.with_gaps))
        self.categories = {name: size for name, size in encoding.sizes.items() if not slots[name].multivalued}
        self.lists = {name: size for name, size in encoding.sizes.items() if slots[name].multivalued}
        self._weighted = [slot.name for slot in encoding.layout.sparse_floats if slot.name in self.lists]
        self.outputs, self.inputs = outputs, {}
        for names, shape, dtype in (
            (self.numbers, (1,), "float32"),
            (self.categories, (), "int32"),
            (self.lists, (None,), "int32"),
            (map(_WEIGHTS.format, self._weighted), (None,), "float32"),
        ):
            for name in names:
                if name in self.inputs:
                    raise InputError(f"The column {name!r} has the name of another column's input; rename it.")
                self.inputs[name] = keras.Input(shape, dtype=dtype, name=_layer_name(name))

    def standardized(self, name: str) -> keras.KerasTensor:
        """A number as `[rows, 1]`: the asinh of its z-score, which tames outliers. A flag stays as it is."""
        centre, scale = self._scales.get(name, (None, 1))
        return self.inputs[name] if centre is None else keras.ops.arcsinh((self.inputs[name] - centre) / scale)

    def embedded(self, name: str, dimension: int) -> keras.KerasTensor:
        """A category's vector, or the weighted mean of a list's, as `[rows, dimension]`."""
        ids, size = self.inputs[name], (self.categories | self.lists)[name]
        vectors = keras.layers.Embedding(size, dimension)(ids)
        if name in self.categories:
            return vectors
        weights = self.inputs[_WEIGHTS.format(name)] if name in self._weighted else keras.ops.cast(ids > GAP, "float32")
        total = keras.ops.maximum(keras.ops.sum(keras.ops.abs(weights), 1, keepdims=True), 1e-30)
        return keras.ops.sum(vectors * keras.ops.expand_dims(weights / total, 2), 1)


def _layer_name(name: str) -> str:
    """Escapes the characters of a column's name that Keras and TensorFlow do not take in a layer's."""
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", lambda found: f"x{ord(found[0]):x}.", name)


class InputEncoder(tf.Module):
    """Gives a model its inputs, in the structure that it declared. Training and the export run this same graph."""

    def __init__(self, encoding: Encoding, slots: Slots, model: keras.Model) -> None:
        super().__init__()
        ids = [tf.Variable(own, trainable=False) for own in encoding.ids.values()]
        self._ids, self._encoding, self._is_list = ids, encoding, frozenset(slots.lists)
        names = {tensor.name: name for name, tensor in slots.inputs.items()}
        # A functional model says which inputs it takes. A subclass does not, and gets them all, by name.
        declared = model.input if isinstance(model, keras.Function) else slots.inputs
        if unknown := [tensor.name for tensor in keras.tree.flatten(declared) if tensor.name not in names]:
            raise InputError(f"model.build: the input {unknown[0]!r} is no slot. Take the inputs from `slots.inputs`.")
        structure = keras.tree.map_structure(lambda tensor: names[tensor.name], declared)
        self._arranged = lambda tensors: keras.tree.map_structure(tensors.__getitem__, structure)

    def __call__(self, slots: SlotTensors) -> Any:
        return self._arranged(self._numbers(slots) | self._categoricals(slots))

    def _numbers(self, slots: SlotTensors) -> dict[str, tf.Tensor]:
        """Returns each number as `[rows, 1]`, with its centre in the gaps, and the flags of those that have gaps."""
        tensors, with_gaps = {}, set(self._encoding.with_gaps)
        for name, (centre, _) in self._encoding.scales.items():
            values = slots.number(name)[:, None]
            is_gap = tf.math.is_nan(values)
            tensors[name] = tf.clip_by_value(tf.where(is_gap, centre, values), -LARGEST, LARGEST)
            if name in with_gaps:
                tensors[_MISSING.format(name)] = tf.cast(is_gap, tf.float32)
        return tensors

    def _categoricals(self, slots: SlotTensors) -> dict[str, tf.Tensor]:
        """Returns the model's ids, `[rows]` for a category and `[rows, items]` for a list, and the lists' weights."""

        def padded(entries: tf.SparseTensor, values: tf.Tensor) -> tf.Tensor:
            width = tf.maximum(entries.dense_shape[1], 1)
            return tf.scatter_nd(entries.indices, values, [entries.dense_shape[0], width])

        tensors = {}
        for name, own_ids in zip(self._encoding.ids, self._ids, strict=True):
            entries, weights = slots.sparse_floats.get(name) or (slots.sparse_ints[name], None)
            ids = padded(entries, tf.gather(own_ids, entries.values))
            tensors[name] = ids if name in self._is_list else ids[:, 0]
            if weights is not None:
                tensors[_WEIGHTS.format(name)] = padded(entries, weights.values)
        return tensors
