"""Writes the slot graph as a tf.Transform graph, for the stock components that read one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from refit_components.compat import write_graph
from refit_components.features.graph import SlotGraph
from refit_components.features.inputs import input_names, input_specs
from refit_components.features.plan import SlotPlan, Vocabularies
from refit_components.features.stored import stored_tensors


def write_transform_graph(plan: SlotPlan, vocabularies: Vocabularies, folder: str) -> None:
    """Its inputs are those of the signature `from_columns`; its outputs are named as the transformed examples'."""
    names = input_names(plan.features)

    def preprocessing_fn(inputs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        graph = tft.make_and_track_object(lambda: SlotGraph(plan, vocabularies, Path(folder, "refit")), name="slots")
        slots = graph({column: inputs[name] for column, name in names.items()}, rows=None)
        return {
            stored: tensor
            for index, name in enumerate(plan.layout.names)
            for stored, tensor in stored_tensors(slots, name, index).items()
        }

    write_graph(preprocessing_fn, input_specs(plan.features), folder)
