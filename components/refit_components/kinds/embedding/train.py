"""Trains a wide-and-deep network."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refit_components.figures import ReportFigure
from refit_components.kinds.embedding.config import EmbeddingKindConfig
from refit_components.kinds.tabular.epochs import EpochTraining
from refit_components.kinds.tabular.train import serving_module
from refit_components.stored_model import StoredModel
from refit_components.training import TrainingContext
from refit_models.core.errors import InputError
from refit_models.embedding.export import EmbeddingModule
from refit_models.embedding.importance import importances
from refit_models.embedding.model import EmbeddingModel
from refit_models.embedding.training import CheckpointSettings, train
from refit_models.slots import LabelledRows

_FOLDER = "embedding"
_IMPORTANCE_CELLS = 100_000  # rows × slots: each slot costs a pass over the rows


def run_fn(fn_args: Any) -> None:
    """The Trainer's entry point. Every worker trains, and the chief writes the model and the report's figures."""
    training = TrainingContext(fn_args, EmbeddingKindConfig)
    epochs, plan = EpochTraining(training), training.plan
    result = train(
        epochs.config,
        plan.layout,
        epochs.train,
        epochs.validation,
        classes=len(plan.classes),
        vocabularies={name: values.to_numpy(False) for name, values in training.vocabularies.items()},
        parent=_parent(training, epochs.parent()),
        checkpoints=CheckpointSettings(training.checkpoint_dir),
        on_epoch=epochs.on_epoch,
        group=training.group,
    )
    module = EmbeddingModule(result.model)
    # Before the other workers return: each holds a shard of the validation rows, on which the threshold is chosen.
    met = epochs.threshold(module.predict)
    if not training.group.is_chief:
        return
    if result.cold_reason:
        training.start_cold(result.cold_reason)
    result.model.save(training.output.assets / _FOLDER)
    chosen, curve = epochs.report(result.curve, result.best_epoch, result.batch_size)
    figures = (curve, *_importances(result.model, epochs.validation, epochs.metric), *_tables(result.model))
    training.finish(*serving_module(training, module, module, met), chosen | met, figures)


def _parent(training: TrainingContext[EmbeddingKindConfig], parent: StoredModel | None) -> EmbeddingModel | None:
    """Loads the model to start from. One that cannot be read makes a cold start, with the reason in the record."""
    try:
        return EmbeddingModel.load(parent.assets / _FOLDER) if parent else None
    except InputError as error:
        training.start_cold(str(error).rstrip("."))
        return None


def _importances(model: EmbeddingModel, validation: Iterable[LabelledRows], metric: str) -> list[ReportFigure]:
    """Returns the figure of permutation importances, from a sample of the first validation rows, if there are any."""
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
    """Returns the figure that lists each column's embedding table, if any has one."""
    features = model.architecture.embedded
    columns: dict[str, list[Any]] = {
        "Column": [feature.name for feature in features],
        "Table": [feature.table.table_name for feature in features],
        "Rows": [feature.table.vocabulary_size for feature in features],
        "Dimension": [feature.table.dimension for feature in features],
        "Combiner": [feature.table.combiner for feature in features],
    }
    return [ReportFigure(title="Embedding tables", form="table", columns=columns)] if features else []
