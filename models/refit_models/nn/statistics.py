"""One pass over the training rows, for what must be known before the model is laid out."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.objectives import Objective
from refit_models.metrics.objectives import best_constant, check_labels
from refit_models.nn.inputs import categorical_slots
from refit_models.nn.shuffle import arrays_of
from refit_models.slots import LabelledRows, SlotLayout

SAMPLE_ROWS = 100_000
"""The size of block to give `compute_statistics`, whose first block is its sample for quantiles."""


@dataclass(frozen=True)
class RowStatistics:
    """What the training rows hold, as far as the model's shape, scales and first values depend on it."""

    rows: int
    digest: str  # of every value, for the checkpoints' fingerprint
    mean_weight: float
    class_shares: np.ndarray  # [classes], by weight
    target_mean: float
    target_scale: float
    id_counts: dict[str, np.ndarray]  # by categorical slot, [slot size]: how often each id occurs
    weight_scales: dict[str, float]  # by weighted slot: the root mean square of a row's norm
    numbers: np.ndarray  # a sample, [rows, numeric columns]


def compute_statistics(
    blocks: Iterable[LabelledRows], layout: SlotLayout, classes: int, objective: Objective
) -> RowStatistics:
    """Counts the ids and measures the labels, weights and numbers, and refuses labels that cannot be learnt.

    `blocks` must come shuffled, so that the first is a fair sample.
    """
    id_counts = {name: np.zeros(slot.size, np.int64) for name, slot in categorical_slots(layout).items()}
    weighted_slots = [slot.name for slot in layout.sparse_floats if slot.name in id_counts]
    sum_squared_weights = dict.fromkeys(weighted_slots, 0.0)
    nonempty_rows = dict.fromkeys(weighted_slots, 0)
    class_weights = np.zeros(classes)
    # Σw, Σw·d and Σw·d², where d is a label less the first one. The shift keeps the variance from cancelling.
    moments, powers = np.zeros(3), np.arange(3)[:, None]
    rows = 0
    digest = hashlib.sha256()
    for block in blocks:
        for array in arrays_of(block):
            digest.update(array.ravel().data)
        if not rows:
            numbers, first_label, sample = block.slots.numbers(), float(block.labels[0]), block
        check_labels(objective, block.labels)
        rows += len(block)
        weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        shifted_labels = block.labels.astype(np.float64) - first_label
        moments += (shifted_labels**powers) @ weights
        if classes:
            class_weights += np.bincount(block.labels, weights, classes)
        sparse_rows = block.slots.sparse_floats + block.slots.sparse_ints
        for slot, entries in zip(layout.sparse_floats + layout.sparse_ints, sparse_rows, strict=True):
            if slot.name in id_counts:
                np.add.at(id_counts[slot.name], entries.ids, 1)
            if slot.name in nonempty_rows and entries.values is not None:
                finite = entries.values[np.isfinite(entries.values)].astype(np.float64)
                sum_squared_weights[slot.name] += finite @ finite
                nonempty_rows[slot.name] += np.count_nonzero(np.diff(entries.offsets))
    total_weight = moments[0]
    if not total_weight:
        raise InputError("Every training row has weight 0. Check the `weight` column.")
    if not np.isfinite(moments).all():
        raise InputError("A training label is infinite or NaN. Correct it, or leave its row out.")
    # With d as above: mean = first label + E[d], and variance = E[d²] − E[d]².
    shifted_mean, mean_square = moments[1:] / total_weight
    label_stddev = np.sqrt(max(mean_square - shifted_mean**2, 0))
    centre = first_label + shifted_mean
    if objective.power and centre <= 0:
        raise InputError(f"`loss: {objective.name}` needs labels above 0, and all are 0. Check the label.")
    if objective.quantile or objective.name == "huber":  # chosen for labels whose outliers would set mean and scale
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        centre = best_constant(objective, sample.labels, weights)
        label_stddev = float(np.average(np.abs(sample.labels - centre), weights=weights))
    row_norms = {name: np.sqrt(sum_squared_weights[name] / max(nonempty_rows[name], 1)) for name in weighted_slots}
    return RowStatistics(
        rows=rows,
        digest=digest.hexdigest(),
        mean_weight=total_weight / rows,
        class_shares=class_weights / total_weight,
        target_mean=0.0 if classes else centre,
        target_scale=1.0 if classes or not label_stddev else label_stddev,
        id_counts=id_counts,
        weight_scales={name: norm or 1.0 for name, norm in row_norms.items()},
        numbers=numbers,
    )
