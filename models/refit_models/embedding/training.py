"""From streams of rows to a trained model."""

import dataclasses
import math
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from refit_models.embedding.accelerator import find_accelerator
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.descent import Checkpoints, Descent, Epoch
from refit_models.embedding.design import design, table_columns
from refit_models.embedding.factors import pretrained_factors
from refit_models.embedding.keys import RawIds
from refit_models.embedding.model import EmbeddingModel
from refit_models.embedding.posterior import sample_posterior
from refit_models.embedding.shared_steps import SharedSteps
from refit_models.embedding.shuffling import ShuffledRows
from refit_models.embedding.steps import Steps, write
from refit_models.embedding.survey import survey
from refit_models.embedding.warm_start import incompatibility, inherit
from refit_models.errors import InputError
from refit_models.group import ALONE, Group
from refit_models.slots import LabelledRows, SlotLayout

_SAMPLE_ROWS = 100_000  # for the quantiles of numbers


@dataclass(frozen=True)
class Result:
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
    checkpoints: Checkpoints | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    group: Group = ALONE,
) -> Result:
    """Trains a wide-and-deep model.

    Args:
        chunks: The training rows, in any order. They are read once.
        validation: Rows that steer early stopping, read after each epoch. It may be empty.
        classes: How many classes there are, or 0 for regression.
        vocabularies: By categorical slot, the raw value of each id but the last. Shared tables, factors and
            `parent` match rows by these.
        parent: A model to go on from, if it is compatible. Its classes must be in today's order.
        group: The workers that train together. Each gives its stretch of `chunks` and of `validation`, and all get
            the same model. Only the chief writes checkpoints.
    """
    if not layout.names:
        raise InputError("There are no features to learn from. Take a column out of `exclude`.")
    if iter(validation) is validation:
        raise InputError("`validation` is read once an epoch. Pass a list or another iterable, not an iterator.")
    if config.accelerator == "tpu" and group.size > 1:
        raise InputError(f"A TPU trains with one worker, not {group.size}. Use one, or set `accelerator: cpu`.")
    table_columns(config, layout)  # refuses a wrong column before any data is read
    pretrained = pretrained_factors(config)
    accelerator = find_accelerator(config.accelerator)
    with tempfile.TemporaryDirectory(prefix="refit-shuffle-") as folder, tf.device(accelerator.device):
        shuffled = ShuffledRows(chunks, layout, Path(folder), config.seed, group)
        found = survey(shuffled.blocks(0, _SAMPLE_ROWS), layout, classes)
        model = design(config, layout, classes, found, vocabularies or {}, pretrained, parent)
        cold_reason = incompatibility(model.architecture, parent.architecture) if parent else None
        if cold_reason:
            model = design(config, layout, classes, found, vocabularies or {}, pretrained)
        elif parent:
            model = inherit(model, parent)

        batch_size = config.batch_size or int(np.clip(2 ** round(math.log2(found.rows / 128)), 32, 1024))
        if group.size > 1:
            steps: Steps = SharedSteps(model, config, batch_size, accelerator, group)
        else:
            steps = Steps(model, config, batch_size, accelerator)
        descent = Descent(steps, model, config, found, batch_size, accelerator.strategy, checkpoints, group)
        model = dataclasses.replace(model, tables={})  # frees the first values once an epoch beats them
        descent.run(shuffled, validation, on_epoch)
        progress = descent.progress
        model = dataclasses.replace(model, tables=descent.best_tables, weights=descent.best_weights)

        if config.samples_posterior:
            steps.lookup.write(model.tables)
            write(steps.weights, model.weights)
            noise = 1.0 if classes else max(2 * (progress.best_loss or 0), 1e-3)
            samples = sample_posterior(steps, shuffled, config, found, batch_size, accelerator.strategy, noise)
            model = dataclasses.replace(model, samples=samples)
    return Result(model, progress.curve, progress.best_epoch, batch_size, cold_reason)
