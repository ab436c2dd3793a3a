"""Solves (XᵀWX + λI)β = XᵀWy, where X has the numbers with 0 for a gap, a column for each id, and a constant."""

from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.plugin import LabelledSplit, TrainingContext, from_raw_scores, serving_module
from refit_models.slots import SlotLayout, SlotRows, SlotTensors
from refit_ridge import RidgeConfig


def run_fn(fn_args: Any) -> None:
    training = TrainingContext(fn_args, RidgeConfig)
    if training.parent:
        training.start_cold("a ridge regression is solved in one step")
    layout = training.plan.layout
    width = len(layout.numbers) + sum(slot.size for slot in layout.sparse_ints) + 1
    sums = np.zeros((width, width + 1))
    for rows in LabelledSplit(training, *training.learnt_splits):
        x = _matrix(rows.slots)
        sums += (x.T * (1 if rows.weights is None else rows.weights)) @ np.column_stack([x, rows.labels])
    sums = training.group.all_reduce(sums)
    if training.group.is_chief:
        penalties = np.diag([training.config.l2] * (width - 1) + [0])
        weights = tf.Variable(np.linalg.solve(sums[:, :-1] + penalties, sums[:, -1]), dtype=tf.float32)

        def head(slots: SlotTensors) -> dict[str, tf.Tensor]:
            return from_raw_scores(_scores(slots, layout, weights)[:, None], classes=0)

        training.finish(*serving_module(training, weights, head))


def _matrix(rows: SlotRows) -> np.ndarray:
    parts = [np.nan_to_num(rows.numbers())]
    for slot, entries in zip(rows.layout.sparse_ints, rows.sparse_ints, strict=True):
        parts.append(np.zeros((len(rows), slot.size)))
        np.add.at(parts[-1], (np.repeat(np.arange(len(rows)), np.diff(entries.offsets)), entries.ids), 1)
    return np.hstack([*parts, np.ones((len(rows), 1))])


def _scores(slots: SlotTensors, layout: SlotLayout, weights: tf.Variable) -> tf.Tensor:
    scores, first = tf.fill([slots.rows], weights[-1]), len(layout.numbers)
    for place, name in enumerate(layout.numbers):
        values = slots.number(name)
        scores += weights[place] * tf.where(tf.math.is_nan(values), 0.0, values)
    for slot in layout.sparse_ints:
        ids = slots.sparse_ints[slot.name]
        scores += tf.math.unsorted_segment_sum(tf.gather(weights, first + ids.values), ids.indices[:, 0], slots.rows)
        first += slot.size
    return scores
