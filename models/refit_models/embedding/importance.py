"""Permutation importance: how much a model's loss grows when one column is shuffled (Breiman 2001)."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.embedding.export import EmbeddingModule
from refit_models.embedding.model import EmbeddingModel
from refit_models.metrics.objectives import row_losses
from refit_models.nn.inputs import slot_arrays, slot_signature, slot_tensors
from refit_models.slots import LabelledRows, SlotRows


def importances(model: EmbeddingModel, rows: LabelledRows) -> dict[str, float]:
    """Returns the growth of the loss's metric by slot, largest first. The model should not have trained on `rows`."""
    layout = model.architecture.layout
    # The best weights alone: posterior samples would multiply the cost of every pass.
    module = EmbeddingModule(dataclasses.replace(model, samples={}))

    @tf.function(input_signature=[slot_signature(layout)], autograph=False)
    def predict(arrays: tuple[tf.Tensor, ...]) -> tf.Tensor:
        return module(slot_tensors(layout, arrays))["probabilities" if model.architecture.classes else "prediction"]

    def loss(slots: SlotRows) -> float:
        predictions = predict(slot_arrays(slots)).numpy().astype(np.float64)
        if model.architecture.classes:
            likelihoods = np.maximum(predictions[np.arange(len(rows)), rows.labels], 1e-15)
            return float(np.average(-np.log(likelihoods), weights=rows.weights))
        objective = model.architecture.objective
        mean = np.average(row_losses(objective, rows.labels, predictions[:, 0]), weights=rows.weights)
        return float(np.sqrt(mean) if objective.name == "squared" else mean)

    intact = loss(rows.slots)
    growth = {name: loss(slots) - intact for name, slots in zip(layout.names, _each_shuffled(rows.slots), strict=True)}
    return dict(sorted(growth.items(), key=lambda item: -item[1]))


def _each_shuffled(rows: SlotRows) -> Iterator[SlotRows]:
    """Yields, for each slot in the order of the layout's names, the rows with that slot alone shuffled."""
    other = rows.take(np.random.default_rng(0).permutation(len(rows)))
    for column in range(rows.dense.shape[1]):
        dense = rows.dense.copy()
        dense[:, column] = other.dense[:, column]
        yield dataclasses.replace(rows, dense=dense)
    for kind in ("sparse_floats", "sparse_ints"):
        slots = getattr(rows, kind)
        for index, shuffled in enumerate(getattr(other, kind)):
            change: dict[str, Any] = {kind: (*slots[:index], shuffled, *slots[index + 1 :])}
            yield dataclasses.replace(rows, **change)
