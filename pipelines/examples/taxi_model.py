"""The model of taxi_keras.yaml. It suits any table."""

from typing import Any

import keras


def build(slots: Any) -> keras.Model:
    parts = [slots.standardized(name) for name in slots.numbers]
    parts += [slots.embedded(name, 8) for name in slots.categories | slots.lists]
    units = keras.layers.Concatenate()(parts)
    for width in (64, 32):
        units = keras.layers.Dense(width, activation="relu")(units)
    return keras.Model(slots.inputs, keras.layers.Dense(slots.outputs)(units))
