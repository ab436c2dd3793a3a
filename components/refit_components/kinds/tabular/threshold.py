"""A binary model's threshold: the job's number, or the one that meets its goal on held-out rows."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from refit_components.kinds.tabular.config import TabularConfig, ThresholdGoal
from refit_components.kinds.tabular.labels import positive_index
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_components.training import TrainingContext
from refit_models.core.errors import InputError
from refit_models.metrics.supervised import DecisionCurve

THRESHOLD_FILE = "threshold.json"
_FEW_POSITIVES = 30


def needs_held_out_rows(training: TrainingContext[Any]) -> bool:
    """A final fit has none, and takes the judged model's threshold."""
    return isinstance(training.config.threshold, ThresholdGoal) and not training.recipe


def meet_goal(
    training: TrainingContext[Any], labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """For `chosen`. Every worker calls it with its held-out rows; `probabilities` are `[rows, 2]`."""
    goal, positive = training.config.threshold, positive_index(training.config, training.plan.classes)
    own = np.column_stack([probabilities[:, positive], labels == positive, weights]).astype(np.float32)
    scores, is_positive, weights = np.concatenate(training.group.all_gather(own)).T
    name = training.plan.classes[positive]
    if not is_positive.any():
        raise InputError(f"model.threshold: no validation row is {name!r}, so no goal can be met. Give more rows.")
    curve = DecisionCurve.of(scores, weights * is_positive, weights * (1 - is_positive))
    point = curve.with_precision(goal.precision) if goal.precision else curve.with_recall(goal.recall)
    found = int(is_positive[scores >= curve.scores[point]].sum())
    if training.group.is_chief and curve.precision[point] < (goal.precision or 0) - 1e-9:
        progress.warn(
            f"No threshold gives a precision of {goal.precision:g} for {name!r} on validation. The model takes the "
            f"closest, {curve.precision[point]:.3g}, at a recall of {curve.recall[point]:.3g}."
        )
    elif training.group.is_chief and found < _FEW_POSITIVES:
        progress.warn(f"The threshold rests on only {found} flagged rows of {name!r}, so new rows may miss the goal.")
    return {"threshold": curve.threshold(point)}


def settled_threshold(training: TrainingContext[Any], chosen: Mapping[str, Any]) -> float:
    """The number for the export. One that came from a goal is stored with the model."""
    if not isinstance(training.config.threshold, ThresholdGoal):
        return training.config.threshold
    if (threshold := (training.recipe.chosen if training.recipe else chosen).get("threshold")) is None:
        raise InputError(f"model.threshold: the kind {training.config.kind} meets no goal; give a number.")
    (training.output.assets / THRESHOLD_FILE).write_text(json.dumps(threshold))
    return threshold


def threshold_of(model: StoredModel, config: TabularConfig) -> float:
    """`config` is the model's own, or has `--set` on top."""
    if not isinstance(config.threshold, ThresholdGoal):
        return config.threshold
    if (config.threshold, config.positive) != tuple(getattr(model.config, key) for key in ("threshold", "positive")):
        raise InputError("model.threshold: a goal is met in training. To change a stored model's, give a number.")
    return _stored(model)


@functools.lru_cache(maxsize=4)  # every request asks
def _stored(model: StoredModel) -> float:
    return json.loads((model.assets / THRESHOLD_FILE).read_bytes())
