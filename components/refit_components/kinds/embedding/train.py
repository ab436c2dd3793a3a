"""Trains a wide-and-deep network."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.figures import ReportFigure
from refit_components.kinds.embedding.config import EmbeddingKindConfig
from refit_components.kinds.tabular.export import serving_module
from refit_components.kinds.tabular.rows import LabelledSplit
from refit_components.kinds.tabular.threshold import meet_goal, needs_held_out_rows
from refit_components.runtime import progress
from refit_components.training.context import TrainingContext
from refit_models.embedding.export import EmbeddingModule
from refit_models.embedding.importance import importances
from refit_models.embedding.network.model import EmbeddingModel
from refit_models.embedding.training.checkpoints import CheckpointSettings
from refit_models.embedding.training.loop import Epoch
from refit_models.embedding.training.train import EmbeddingResult, train
from refit_models.errors import InputError
from refit_models.slots import LabelledRows

_FOLDER = "embedding"
_IMPORTANCE_CELLS = 100_000  # rows × slots: each slot costs a pass over the rows


def run_fn(fn_args: Any) -> None:
    training = TrainingContext(fn_args, EmbeddingKindConfig)
    config, plan = training.config, training.plan
    validation: Iterable[LabelledRows] = LabelledSplit(training, "validation")
    if recipe := training.recipe:
        settled = {"epochs": max(1, recipe.chosen["best_epoch"]), "batch_size": recipe.chosen["batch_size"]}
        config, validation = config.model_copy(update=settled | {"early_stopping": False}), []
    metric = "log_loss" if plan.classes else config.objective.metric

    def on_epoch(epoch: Epoch) -> None:
        loss = epoch.train if epoch.validation is None else epoch.validation
        progress.advance(epoch.number, None, f"epoch {epoch.number}, {metric} {loss:.4g}")

    result = train(
        config,
        plan.layout,
        LabelledSplit(training, *training.learnt_splits),
        validation,
        classes=len(plan.classes),
        vocabularies={name: values.to_numpy(False) for name, values in training.vocabularies.items()},
        parent=_parent(training),
        checkpoints=CheckpointSettings(training.checkpoint_dir),
        on_epoch=on_epoch,
        group=training.group,
    )
    met = _meet_goal(training, result.model, validation) if needs_held_out_rows(training) else {}
    if not training.group.is_chief:
        return
    if result.cold_reason:
        training.start_cold(result.cold_reason)
    with tf.summary.create_file_writer(str(training.log_dir)).as_default():
        for epoch in result.curve:
            tf.summary.scalar(f"train/{metric}", epoch.train, step=epoch.number)
            if epoch.validation is not None:
                tf.summary.scalar(f"validation/{metric}", epoch.validation, step=epoch.number)
    result.model.save(training.output.assets / _FOLDER)
    figures = (_curve(result, metric), *_importances(result.model, validation, metric), *_tables(result.model))
    module = EmbeddingModule(result.model)
    chosen = {"epochs": len(result.curve), "best_epoch": result.best_epoch, "batch_size": result.batch_size}
    training.finish(*serving_module(training, module, module, met), chosen | met, figures)


def _meet_goal(
    training: TrainingContext[EmbeddingKindConfig], model: EmbeddingModel, validation: Iterable[LabelledRows]
) -> dict[str, float]:
    module, parts = EmbeddingModule(model), [np.zeros((0, 4))]
    for rows in validation:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        parts.append(np.column_stack([rows.labels, weights, module.predict(rows.slots)["probabilities"]]))
    table = np.concatenate(parts)
    return meet_goal(training, table[:, 0], table[:, 2:], table[:, 1])


def _parent(training: TrainingContext[EmbeddingKindConfig]) -> EmbeddingModel | None:
    if not (parent := training.parent):
        return None
    if (parent.plan.table.label, parent.plan.classes) != (training.plan.table.label, training.plan.classes):
        training.start_cold("the label or its classes changed")
        return None
    try:
        return EmbeddingModel.load(parent.assets / _FOLDER)
    except InputError as error:
        training.start_cold(str(error).rstrip("."))
        return None


def _curve(result: EmbeddingResult, metric: str) -> ReportFigure:
    numbers, trained, validated = map(list, zip(*result.curve, strict=True))
    return ReportFigure(
        title="Learning curve",
        form="lines",
        columns={"Epoch": numbers, "Train": trained} | ({} if None in validated else {"Validation": validated}),
        caption=f"The {metric} of each epoch. The model is from epoch {result.best_epoch}.",
    )


def _importances(model: EmbeddingModel, validation: Iterable[LabelledRows], metric: str) -> list[ReportFigure]:
    if (rows := next(iter(validation), None)) is None:
        return []
    count = max(200, _IMPORTANCE_CELLS // len(model.architecture.layout.names))
    growth = importances(model, rows.take(np.random.default_rng(0).permutation(len(rows))[:count]))
    return [
        ReportFigure(
            title="Importances",
            form="bars",
            columns={"Feature": list(growth)[:20], f"Growth of {metric}": list(growth.values())[:20]},
            caption="How much worse the model gets on validation rows when one feature is shuffled.",
        )
    ]


def _tables(model: EmbeddingModel) -> list[ReportFigure]:
    features = model.architecture.embedded
    columns: dict[str, list[Any]] = {
        "Column": [feature.name for feature in features],
        "Table": [feature.table.table_name for feature in features],
        "Rows": [feature.table.vocabulary_size for feature in features],
        "Dimension": [feature.table.dimension for feature in features],
        "Combiner": [feature.table.combiner for feature in features],
    }
    return [ReportFigure(title="Embedding tables", form="table", columns=columns)] if features else []
