"""The transform from raw tensors to slots. Training runs it, and tf.Transform and each export trace it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from refit_components.features.feature_types import GraphContext, IdFeature, feature_of, slot_names
from refit_components.features.plan import SlotPlan, Vocabularies
from refit_components.features.preprocessing import Preprocessing
from refit_models.slots import SlotTensors


class SlotGraph(tf.Module):
    """The TensorFlow ops that turn a model's raw columns into its slots.

    Args:
        plan: The columns and their slots.
        vocabularies: Of the slots that hold ids.
        folder: The one that holds the plan, and with it any preprocessing graph.
        slots: The names of those to make. None is all. It holds no vocabulary and runs no op for any other.
    """

    def __init__(
        self, plan: SlotPlan, vocabularies: Vocabularies, folder: Path, slots: Collection[str] | None = None
    ) -> None:
        super().__init__()
        wanted = frozenset(plan.layout.names if slots is None else slots)
        self._dense, self._limits = wanted.intersection(plan.layout.dense), tuple(plan.limits.items())
        self._sources = tuple(column for column in plan.slot_columns if wanted.intersection(slot_names(column)))
        self._preprocessing = None if plan.derived is None else Preprocessing(folder, plan)
        self.columns = self._sources if plan.derived is None else tuple(plan.features)
        """The raw columns that it needs."""
        # The tables lie in a plain list of this module, where a SavedModel finds them.
        self._tables = [
            feature.id_table(vocabularies[feature.name].to_pylist()) if isinstance(feature, IdFeature) else None
            for feature in map(feature_of, self._sources)
        ]

    def __call__(self, inputs: Mapping[str, tf.Tensor], rows: Any) -> SlotTensors:
        """Computes the slots. `inputs` are by column name, in the form that `features.inputs` describes."""
        slots = SlotTensors(rows, {}, {}, {})
        if self._preprocessing is not None:
            inputs = self._preprocessing(inputs)
        for column, table in zip(self._sources, self._tables, strict=True):
            context = GraphContext(self._dense, table, dict(self._limits))
            feature_of(column).add_slots(inputs[column.name], context, slots)
        return slots
