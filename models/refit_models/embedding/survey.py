"""One pass over the training rows, for what must be known before the model is laid out."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from refit_models.embedding.architecture import categorical_slots, number_names
from refit_models.embedding.shuffling import arrays_of
from refit_models.errors import InputError
from refit_models.slots import LabelledRows, SlotLayout, SlotRows


@dataclass(frozen=True)
class Survey:
    rows: int
    digest: str  # of every value
    mean_weight: float
    class_shares: np.ndarray
    target_mean: float
    target_scale: float
    id_counts: dict[str, np.ndarray]  # by categorical slot
    weight_scales: dict[str, float]  # by weighted slot: the root mean square of a row's norm
    numbers: np.ndarray  # a sample, [rows, numeric columns]


def survey(blocks: Iterable[LabelledRows], layout: SlotLayout, classes: int) -> Survey:
    """`blocks` come shuffled, so that the first is a fair sample."""
    counts = {name: np.zeros(slot.size, np.int64) for name, slot in categorical_slots(layout).items()}
    squares = {slot.name: np.zeros(2) for slot in layout.sparse_floats if slot.name in counts}
    class_weights, moments, rows = np.zeros(classes), np.zeros(3), 0
    digest = hashlib.sha256()
    for block in blocks:
        for array in arrays_of(block):
            digest.update(array.ravel().data)
        if not rows:
            numbers, origin = _numbers(block.slots), float(block.labels[0])
        rows += len(block)
        weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        moments += (block.labels.astype(np.float64) - origin) ** np.arange(3)[:, None] @ weights
        if classes:
            class_weights += np.bincount(block.labels, weights, classes)
        held = block.slots.sparse_floats + block.slots.sparse_ints
        for slot, entries in zip(layout.sparse_floats + layout.sparse_ints, held, strict=True):
            if slot.name in counts:
                np.add.at(counts[slot.name], entries.ids, 1)
            if slot.name in squares and entries.values is not None:
                finite = entries.values[np.isfinite(entries.values)].astype(np.float64)
                squares[slot.name] += finite @ finite, np.count_nonzero(np.diff(entries.offsets))
    if not moments[0]:
        raise InputError("Every training row has weight 0. Check the `weight` column.")
    if not np.isfinite(moments).all():
        raise InputError("A training label is infinite or NaN. Correct it, or leave its row out.")
    mean, square = moments[1:] / moments[0]
    return Survey(
        rows=rows,
        digest=digest.hexdigest(),
        mean_weight=moments[0] / rows,
        class_shares=class_weights / moments[0],
        target_mean=0.0 if classes else origin + mean,
        target_scale=1.0 if classes else np.sqrt(max(square - mean**2, 0)) or 1.0,
        id_counts=counts,
        weight_scales={name: np.sqrt(total / max(filled, 1)) or 1.0 for name, (total, filled) in squares.items()},
        numbers=numbers,
    )


def _numbers(rows: SlotRows) -> np.ndarray:
    names = number_names(rows.layout)
    columns = dict(zip(rows.layout.dense, rows.dense.T, strict=True))
    for slot, entries in zip(rows.layout.sparse_floats, rows.sparse_floats, strict=True):
        if slot.name in names:
            lengths = np.diff(entries.offsets)
            sums = np.bincount(np.repeat(np.arange(len(rows)), lengths), entries.values, len(rows))
            columns[slot.name] = np.where(lengths > 0, sums, np.nan)
    return np.array([columns[name] for name in names], np.float32).reshape(len(names), len(rows)).T
