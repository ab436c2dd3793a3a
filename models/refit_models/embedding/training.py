"""Trains a wide-and-deep model: from streams of rows to an `EmbeddingModel`."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.histories import HISTORY_ROWS, start_from_histories
from refit_models.embedding.initialization import cold_reason, inherit, initial_model, pretrained_factors, table_columns
from refit_models.embedding.main_effects import can_solve, solve_main_effects
from refit_models.embedding.model import EmbeddingModel, RawIds
from refit_models.embedding.steps import DataParallelEmbeddingSteps, EmbeddingSteps
from refit_models.nn.accelerator import find_accelerator
from refit_models.nn.loop import Epoch, TrainingLoop, default_batch_size
from refit_models.nn.shuffle import ShuffledRows
from refit_models.nn.statistics import SAMPLE_ROWS, compute_statistics
from refit_models.slots import LabelledRows, SlotLayout
from refit_models.training.checkpoints import Checkpointer, run_fingerprint
from refit_models.training.warm_start import WarmStart


@dataclass(frozen=True)
class CheckpointSettings:
    """Where training keeps its state, and how often. It resumes from there if data and settings are the same."""

    folder: Path
    seconds: float = 30.0


@dataclass(frozen=True)
class EmbeddingResult:
    """A trained model, and how it came about."""

    model: EmbeddingModel
    curve: list[Epoch]
    best_epoch: int
    """The epoch that the model is from; 0 if none beat the starting point."""
    batch_size: int
    cold_reason: str | None
    """Why a parent was given but not used."""


def train(
    config: EmbeddingConfig,
    layout: SlotLayout,
    chunks: Iterable[LabelledRows],
    validation: Iterable[LabelledRows],
    *,
    classes: int,
    vocabularies: Mapping[str, RawIds] | None = None,
    parent: EmbeddingModel | None = None,
    checkpoints: CheckpointSettings | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    group: Group = SINGLE_WORKER,
) -> EmbeddingResult:
    """Trains a wide-and-deep model.

    Args:
        chunks: The training rows, in any order. They are read once.
        validation: Rows that steer early stopping, read after each epoch. It may be empty. Only a wide part that
            is solved for learns them, at the end.
        classes: How many classes there are, or 0 for regression.
        vocabularies: By categorical slot, the raw value of each id but the last. Shared tables, factors and
            `parent` match rows by these.
        parent: A model to go on from, if it is compatible. Its classes must be in today's order.
        checkpoints: Where to keep the state of training, and to resume from.
        on_epoch: Called after each epoch with its losses.
        group: The workers that train together. Each gives its shard of `chunks` and of `validation`, and all get
            the same model. Only the chief writes checkpoints.
    """
    if not layout.names:
        raise InputError("There are no features to learn from. Take a column out of `exclude`.")
    if iter(validation) is validation:
        raise InputError("`validation` is read once an epoch. Pass a list or another iterable, not an iterator.")
    if classes and config.loss:
        raise InputError(f"`loss: {config.loss}` is for a regression, and the label has classes. Leave it out.")
    table_columns(config, layout)  # refuses a wrong column before any data is read
    pretrained = pretrained_factors(config)
    accelerator = find_accelerator(config.accelerator, group.size)
    with tempfile.TemporaryDirectory(prefix="refit-shuffle-") as folder, tf.device(accelerator.device):
        shuffled = ShuffledRows(chunks, layout, Path(folder), config.seed, group)
        statistics = compute_statistics(shuffled.blocks(0, SAMPLE_ROWS), layout, classes, config.objective)
        model = initial_model(config, layout, classes, statistics, vocabularies or {}, pretrained, parent)
        start = WarmStart.decide(parent, lambda parent: cold_reason(model.architecture, parent.architecture))
        if start.parent:
            model = inherit(model, start.parent)
        elif start.cold_reason:
            # Again, without the rows and dimensions that the parent brought in.
            model = initial_model(config, layout, classes, statistics, vocabularies or {}, pretrained)
        if model.architecture.sequences and not start.parent:
            start_from_histories(model, next(shuffled.blocks(0, HISTORY_ROWS)).slots, pretrained, config.seed)

        checkpointer = _open_checkpointer(checkpoints, model, config, statistics.digest, group) if checkpoints else None
        # A parent's wide part was trained together with its deep part, so only a cold start solves for one.
        is_solved = not start.parent and can_solve(model, statistics.rows)
        if is_solved:
            first_bias = solve_main_effects(model, shuffled.blocks(0, SAMPLE_ROWS), [], group)
            model.weights["bias"][:] = first_bias

        batch_size = config.batch_size or default_batch_size(statistics.rows)
        if batch_size < group.size:
            raise InputError(f"A batch of {batch_size} rows is too small for {group.size} workers. Raise `batch_size`.")
        steps_type = DataParallelEmbeddingSteps if group.size > 1 else EmbeddingSteps
        steps = steps_type(model, config, batch_size, accelerator, group, trains_wide=not is_solved)
        loop = TrainingLoop(steps, model.architecture, model.tables, config, statistics, checkpointer)
        model = dataclasses.replace(model, tables={})  # frees the first values once an epoch beats them
        loop.run(shuffled, validation, on_epoch)
        progress = loop.progress
        model = dataclasses.replace(model, tables=loop.best_tables, weights=loop.best_weights)
        if is_solved:
            # The validation rows have served their purpose, and a rare id needs every row.
            last_bias = solve_main_effects(model, shuffled.blocks(0, SAMPLE_ROWS), validation, group)
            model.weights["bias"] += last_bias - first_bias

        if loop.samples_posterior:
            model = dataclasses.replace(model, samples=loop.sample_posterior(shuffled))
    return EmbeddingResult(model, progress.curve, progress.best_epoch, batch_size, start.cold_reason)


def _open_checkpointer(
    settings: CheckpointSettings, model: EmbeddingModel, config: EmbeddingConfig, rows_digest: str, group: Group
) -> Checkpointer:
    """Returns the checkpointer of the run that starts from `model`. Runs that share a folder each have a file."""
    options = config.model_dump_json(exclude={"accelerator"})  # a run may resume on other hardware
    first_values = *model.slot_keys.values(), *model.tables.values(), *model.weights.values()
    fingerprint = run_fingerprint(f"{rows_digest} {options}", first_values)
    return Checkpointer(settings.folder / f"embedding-{fingerprint}.npz", fingerprint, group, seconds=settings.seconds)
