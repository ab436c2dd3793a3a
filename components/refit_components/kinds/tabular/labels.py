"""Labels and weights as arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.names import in_any_case
from refit_components.data.spec import TRUTHS, truth_of
from refit_components.data.values.cells import as_text, has_value, numeric_markers
from refit_components.features.plan import SlotPlan
from refit_components.kinds.tabular.config import CUSTOM_LOSS, TabularConfig
from refit_models.core.errors import InputError


def class_indices(labels: pa.Array, classes: Sequence[str]) -> np.ndarray:
    """-1 for a label that is none of the classes."""
    distinct = labels.dictionary_encode()
    indices = pc.index_in(as_text(distinct.dictionary), value_set=pa.array(classes, pa.string()))
    return indices.take(distinct.indices).fill_null(-1).to_numpy()


def row_weights(table: pa.Table, config: TabularConfig) -> np.ndarray:
    """Zero for a row without a usable label or weight, which only a stock ExampleGen lets through."""
    usable = has_value(table[config.label].combine_chunks())
    weights = table[config.weight].to_numpy().astype(np.float64) if config.weight else np.ones(len(table))
    return np.where(usable & np.isfinite(weights) & (weights > 0), weights, 0)


def positive_index(config: TabularConfig, classes: Sequence[str]) -> int:
    """Which of two classes is the positive one."""
    if len(classes) != 2 and (config.positive is not None or config.threshold != 0.5):
        raise InputError("model.positive and model.threshold need a binary label.")
    if config.positive is None:
        return 1
    spellings = [config.positive, *(f"{number:g}" for number in numeric_markers([config.positive]))]
    found = [index for index, name in enumerate(classes) if name in spellings]
    found += [index for index, name in enumerate(classes) if in_any_case(name) == in_any_case(config.positive)]
    if truth := truth_of(classes):
        found += [
            classes.index(truth[pair.index(word)]) for pair in TRUTHS if (word := config.positive.lower()) in pair
        ]
    if not found:
        raise InputError(
            f"model.positive: {config.positive!r} is not a class; they are {' and '.join(map(repr, classes))}."
        )
    return found[0]


def label_centre(config: TabularConfig, plan: SlotPlan) -> float | None:
    """What a regressor's labels are learnt without, and its answers get back, so that float32 keeps their digits.

    Only a loss of the error alone stays the same when labels and answers move together.
    """
    if plan.classes or config.objective.power or CUSTOM_LOSS in config.metrics("regression"):
        return None
    return plan.table[config.label].centre
