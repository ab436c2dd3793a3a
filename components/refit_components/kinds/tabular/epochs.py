"""What the kinds that train in epochs do alike, around their learner."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from refit_components.figures import ReportFigure
from refit_components.kinds.tabular.threshold import meet_goal, needs_held_out_rows
from refit_components.kinds.tabular.train import LabelledSplit
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_components.training import TrainingContext
from refit_models.nn.loop import Epoch
from refit_models.slots import LabelledRows, SlotRows
from refit_models.training.summaries import write_summaries


class EpochTraining:
    def __init__(self, training: TrainingContext[Any]) -> None:
        """A final fit repeats the judged model's epochs, on all the rows."""
        self._training, self.config = training, training.config
        self.validation: Iterable[LabelledRows] = LabelledSplit(training, "validation")
        if recipe := training.recipe:
            settled = {"epochs": max(1, recipe.chosen["best_epoch"]), "batch_size": recipe.chosen["batch_size"]}
            self.config, self.validation = self.config.model_copy(update=settled | {"early_stopping": False}), []
        self.train = LabelledSplit(training, *training.learnt_splits)
        self.metric = "log_loss" if training.plan.classes else self.config.objective.metric

    def parent(self) -> StoredModel | None:
        training = self._training
        plan, parent = training.plan, training.parent
        if parent and (parent.plan.table.label, parent.plan.classes) != (plan.table.label, plan.classes):
            training.start_cold("the label or its classes changed")
        return training.parent

    def on_epoch(self, epoch: Epoch) -> None:
        loss = epoch.train if epoch.validation is None else epoch.validation
        progress.advance(epoch.number, None, f"epoch {epoch.number}, {self.metric} {loss:.4g}")

    def threshold(self, predict: Callable[[SlotRows], Mapping[str, np.ndarray]]) -> dict[str, float]:
        """For `chosen`, if the job has a goal. Every worker calls it."""
        if not needs_held_out_rows(self._training):
            return {}
        parts = [np.zeros((0, 4))]
        for rows in self.validation:
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            parts.append(np.column_stack([rows.labels, weights, predict(rows.slots)["probabilities"]]))
        table = np.concatenate(parts)
        return meet_goal(self._training, table[:, 0], table[:, 2:], table[:, 1])

    def report(self, curve: Sequence[Epoch], best_epoch: int, batch_size: int) -> tuple[dict[str, Any], ReportFigure]:
        """Writes TensorBoard's summaries, and gives what was chosen and the learning curve."""
        points = [
            (epoch.number, {f"train/{self.metric}": epoch.train, f"validation/{self.metric}": epoch.validation})
            for epoch in curve
        ]
        write_summaries(self._training.log_dir, points)
        numbers, trained, validated = map(list, zip(*curve, strict=True))
        return {"epochs": len(curve), "best_epoch": best_epoch, "batch_size": batch_size}, ReportFigure(
            title="Learning curve",
            form="lines",
            columns={"Epoch": numbers, "Train": trained} | ({} if None in validated else {"Validation": validated}),
            caption=f"The {self.metric} of each epoch. The model is from epoch {best_epoch}.",
        )
