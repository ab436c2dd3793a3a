"""The two ends of training a model that predicts a label: its rows, and the signatures that it is exported with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.features.graph import SlotGraph
from refit_components.features.inputs import from_examples, input_names, input_specs
from refit_components.features.plan import SlotPlan
from refit_components.kinds.tabular.labels import class_indices, label_centre, positive_index, row_weights
from refit_components.kinds.tabular.threshold import settled_threshold
from refit_components.training import TrainingContext
from refit_models.core.errors import InputError
from refit_models.core.objectives import Link
from refit_models.slots import LabelledRows, SlotTensors

Head = Callable[[SlotTensors], Mapping[str, tf.Tensor]]
"""Gives `probabilities` `[rows, classes]` or `prediction` `[rows, 1]`, and any further `[rows, k]` outputs."""


class LabelledSplit:
    """The labelled rows of some splits, in chunks of up to 65,536. They are read from disk for each iteration."""

    def __init__(self, training: TrainingContext[Any], *splits: str) -> None:
        positive_index(training.config, training.plan.classes)  # a wrong one is refused before training
        training.config.metrics(training.plan.table.task)  # and so is a wrong metric
        self._training, self._splits = training, splits

    def __iter__(self) -> Iterator[LabelledRows]:
        config, classes = self._training.config, self._training.plan.classes
        centre, empty = label_centre(config, self._training.plan) or 0, True
        for batch in itertools.chain.from_iterable(map(self._training.batches, self._splits)):
            cells = batch.carried[config.label].combine_chunks()
            if classes:
                labels = class_indices(cells, classes).astype(np.int32)
            else:
                labels = (cells.to_numpy(False) - centre).astype(np.float32)
            weights = row_weights(batch.carried, config) * (1 if batch.recency is None else batch.recency)
            weighted = config.weight or batch.recency is not None
            rows = LabelledRows(batch.slots, labels, weights.astype(np.float32) if weighted else None, batch.keys)
            if (usable := weights > 0).any():
                empty = False
                yield rows if usable.all() else rows.take(np.flatnonzero(usable))
        if empty and "train" in self._splits and self._training.group.size == 1:  # a shard may be empty
            raise InputError("No training row has a label and a weight above zero; check model.weight.")


def from_raw_scores(scores: tf.Tensor, classes: int, link: Link = "identity") -> dict[str, tf.Tensor]:
    """A head's outputs from a regressor's raw scores, one logit for two classes, or a logit for each class."""
    if not classes:
        return {"prediction": {"identity": tf.identity, "log": tf.exp, "logit": tf.sigmoid}[link](scores)}
    if scores.shape[-1] == 1:
        return {"probabilities": tf.sigmoid(tf.concat([-scores, scores], axis=1))}
    return {"probabilities": tf.nn.softmax(scores)}


def _as_a_label(estimates: tf.Tensor, centre: float | None, plan: SlotPlan) -> tf.Tensor:
    """A regressor's answers, with any centre added in float64, and within the label's range."""
    if centre is not None:
        estimates = tf.cast(estimates, tf.float64) + centre
    for bound, is_beyond in zip(plan.label_range or (), (tf.less, tf.greater), strict=False):
        if bound is not None:
            estimates = tf.where(is_beyond(estimates, bound), tf.constant(bound, estimates.dtype), estimates)
    return estimates


def serving_module(
    training: TrainingContext[Any],
    model: Any,
    head: Head,
    chosen: Mapping[str, Any] | None = None,
    slots: Collection[str] | None = None,
) -> tuple[tf.Module, dict[str, Any]]:
    """A module and its signatures. `model` is whatever holds the head's variables; `slots` are those that it uses.

    `chosen` has what `threshold.meet_goal` gave, if the job has a goal.
    """
    plan, config, threshold = training.plan, training.config, settled_threshold(training, chosen or {})
    module = tf.Module()
    module.model, module.transform = model, SlotGraph(plan, training.vocabularies, training.output.assets, slots)
    names, used = input_names(plan.features), module.transform.columns

    # Traced once and shared by the two signatures.
    @tf.function(autograph=False)
    def predict(inputs: list[tf.Tensor], rows: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = dict(head(module.transform({c.name: raw for c, raw in zip(used, inputs, strict=True)}, rows)))
        if not plan.classes:
            return outputs | {"prediction": _as_a_label(outputs["prediction"], label_centre(config, plan), plan)}
        best = tf.argmax(outputs["probabilities"], axis=1)[:, None]
        if len(plan.classes) == 2:
            positive = positive_index(config, plan.classes)
            # TFMA computes a wrong AUC from two columns, and looks for this name first.
            outputs["logistic"] = outputs["probabilities"][:, positive : positive + 1]
            best = tf.where(outputs["logistic"] > threshold, positive, 1 - positive)
        return outputs | {"prediction": tf.gather(list(plan.classes), best)}

    @tf.function(autograph=False)
    def serving_default(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return predict(list(from_examples(examples, used).values()), tf.size(examples))

    # It takes every feature, used or not, so that a client keeps working from one version to the next.
    @tf.function(autograph=False)
    def from_columns(columns: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        any_input = columns[names[(used or plan.features)[0].name]]
        return predict([columns[names[column.name]] for column in used], tf.shape(any_input)[0])

    return module, {
        "serving_default": serving_default.get_concrete_function(tf.TensorSpec([None], tf.string, name="examples")),
        "from_columns": from_columns.get_concrete_function(input_specs(plan.features)),
    }
