"""The labelled rows of a split, for a learner."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from refit_components.kinds.tabular.labels import class_indices, positive_index, row_weights
from refit_components.training.context import TrainingContext
from refit_models.core.errors import InputError
from refit_models.slots import LabelledRows


class LabelledSplit:
    """Chunks of up to 65,536 rows in file order, read from disk each time it is iterated."""

    def __init__(self, training: TrainingContext[Any], *splits: str) -> None:
        positive_index(training.config, training.plan.classes)  # a wrong one is refused before training
        training.config.metrics(training.plan.table.task)  # and so is a wrong metric
        self._training, self._splits = training, splits

    def __iter__(self) -> Iterator[LabelledRows]:
        config, classes = self._training.config, self._training.plan.classes
        empty = True
        for batch in itertools.chain.from_iterable(map(self._training.batches, self._splits)):
            cells = batch.carried[config.label].combine_chunks()
            labels = class_indices(cells, classes).astype(np.int32) if classes else cells.to_numpy(False).copy()
            weights = row_weights(batch.carried, config) * (1 if batch.recency is None else batch.recency)
            weighted = config.weight or batch.recency is not None
            rows = LabelledRows(batch.slots, labels, weights.astype(np.float32) if weighted else None, batch.keys)
            if (usable := weights > 0).any():
                empty = False
                yield rows if usable.all() else rows.take(np.flatnonzero(usable))
        if empty and "train" in self._splits and self._training.group.size == 1:  # a shard may be empty
            raise InputError("No training row has a label and a weight above zero; check model.weight.")
