"""Epochs of gradient descent, with early stopping and checkpoints."""

import hashlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pydantic
import tensorflow as tf

from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.model import FORMAT, Arrays, EmbeddingModel, load_groups, save_groups
from refit_models.embedding.shuffling import ShuffledRows
from refit_models.embedding.steps import Steps, read, write
from refit_models.embedding.survey import Survey
from refit_models.errors import InputError
from refit_models.group import Group
from refit_models.slots import LabelledRows

logger = logging.getLogger("refit")

STEPS_IN_A_BLOCK = 128
_LEAST_GAIN = 1e-4  # relative; smaller gains are kept, but do not put off stopping


class Epoch(NamedTuple):
    """Log loss, or root mean squared error. `train` is the mean over the epoch's steps, with dropout."""

    number: int
    train: float
    validation: float | None


@dataclass(frozen=True)
class Checkpoints:
    """Where training keeps its state, and how often. It resumes from there if data and settings are the same."""

    folder: Path
    seconds: float = 30.0


class Progress(pydantic.BaseModel):
    run: str
    curve: list[Epoch] = []
    blocks: int = 0  # done in the epoch under way
    loss: float = 0.0  # their sum
    best_loss: float | None = None
    best_epoch: int = 0
    last_gain: int = 0  # an epoch


class Descent:
    def __init__(
        self,
        steps: Steps,
        model: EmbeddingModel,
        config: EmbeddingConfig,
        survey: Survey,
        batch_size: int,
        strategy: tf.distribute.Strategy,
        checkpoints: Checkpoints | None,
        group: Group,
    ) -> None:
        self._steps, self._config, self._survey, self._checkpoints = steps, config, survey, checkpoints
        self._architecture, self._group = model.architecture, group
        self._block_size = batch_size * STEPS_IN_A_BLOCK
        steps_in_an_epoch = math.ceil(survey.rows / batch_size)
        self._patience = config.patience or int(np.clip(math.ceil(500 / steps_in_an_epoch), 2, 20))
        with strategy.scope():
            optimizer = _dense_optimizer(config)
            optimizer.build(list(steps.weights.values()))
        self._run = steps.descent(optimizer, survey.mean_weight, horizon=int(np.clip(steps_in_an_epoch, 50, 500)))
        self._variables = {
            "weights": steps.weights,
            "averages": steps.averages,
            "optimizer": {str(index): variable for index, variable in enumerate(optimizer.variables)},
        }
        self.progress = Progress(run=_run_name(model, config, survey))
        self.best_tables: Arrays = model.tables
        self.best_weights: Arrays = model.weights

    def run(self, rows: ShuffledRows, validation: Iterable[LabelledRows], on_epoch: Callable[[Epoch], None]) -> None:
        self._saved_at = time.monotonic()
        resumed = self._resume()
        if np.ptp(self._group.gather(np.array([len(self.progress.curve), self.progress.blocks])), axis=0).any():
            raise InputError("The workers found different checkpoints. Give a checkpoint folder that they all see.")
        if not resumed:
            # The starting point competes too: a warm start may already be as good as it gets.
            self.progress.best_loss = self._steps.validate(validation)
        progress = self.progress
        stops_early = self._config.early_stopping and progress.best_loss is not None
        while (done := len(progress.curve)) < self._config.epochs:
            if stops_early and done - progress.last_gain >= self._patience:
                break
            for block in itertools.islice(rows.blocks(done + 1, self._block_size), progress.blocks, None):
                progress.loss += self._run(block)
                progress.blocks += 1
                if not math.isfinite(progress.loss):
                    raise InputError(
                        f"Training diverged in epoch {done + 1}. Lower `learning_rate` or that of `table_optimizer`."
                    )
                if self._group.is_chief:
                    self._save_if_due()
            self._end_epoch(done + 1, self._steps.validate(validation), stops_early)
            on_epoch(progress.curve[-1])

    def _end_epoch(self, number: int, loss: float | None, stops_early: bool) -> None:
        progress, survey = self.progress, self._survey
        train = progress.loss / (survey.rows * survey.mean_weight)
        progress.curve.append(Epoch(number, self._metric(train), None if loss is None else self._metric(loss)))
        progress.blocks, progress.loss = 0, 0.0
        if stops_early and loss is not None and progress.best_loss is not None:
            if loss < progress.best_loss * (1 - _LEAST_GAIN):
                progress.last_gain = number
            keep = loss < progress.best_loss
        else:
            keep = number == self._config.epochs
        if keep:
            progress.best_loss, progress.best_epoch = train if loss is None else loss, number
            self.best_tables, self.best_weights = self._steps.lookup.read(), read(self._steps.averages)

    def _metric(self, loss: float) -> float:
        return loss if self._architecture.classes else self._architecture.target_scale * math.sqrt(2 * loss)

    def _save_if_due(self) -> None:
        if not self._checkpoints or time.monotonic() - self._saved_at < self._checkpoints.seconds:
            return
        started = time.monotonic()
        self._checkpoints.folder.mkdir(parents=True, exist_ok=True)
        groups = {name: read(variables) for name, variables in self._variables.items()} | {
            "tables": self._steps.lookup.read(slots=True),
            "best_tables": self.best_tables,
            "best_weights": self.best_weights,
            "progress": {"json": np.array(self.progress.model_dump_json())},
        }
        save_groups(self._checkpoints.folder / f"{self.progress.run}.npz", groups)
        # Huge tables take long to write. Waiting nine times as long keeps that to a tenth of the run.
        spent = time.monotonic() - started
        self._saved_at = time.monotonic() + (9 * spent if spent > 1 else 0)

    def _resume(self) -> bool:
        if not self._checkpoints or not (path := self._checkpoints.folder / f"{self.progress.run}.npz").exists():
            return False
        groups = load_groups(path)
        for name, variables in self._variables.items():
            write(variables, groups[name])
        self._steps.lookup.write(groups["tables"])
        self.best_tables, self.best_weights = groups["best_tables"], groups["best_weights"]
        self.progress = Progress.model_validate_json(groups["progress"]["json"].item())
        logger.info("Resuming in epoch %d from a checkpoint.", len(self.progress.curve) + 1)
        return True


def _dense_optimizer(config: EmbeddingConfig) -> keras.optimizers.Optimizer:
    if config.optimizer == "adagrad":
        return keras.optimizers.Adagrad(config.learning_rate or 0.05, initial_accumulator_value=1e-3)
    if config.optimizer == "sgd":
        return keras.optimizers.SGD(config.learning_rate or 0.05)
    return keras.optimizers.Adam(config.learning_rate or 0.002)


def _run_name(model: EmbeddingModel, config: EmbeddingConfig, survey: Survey) -> str:
    """Differs when the data, the settings or the starting point do. The accelerator may change."""
    digest = hashlib.sha256(f"{FORMAT} {survey.digest} {config.model_dump_json(exclude={'accelerator'})}".encode())
    for array in itertools.chain(model.slot_keys.values(), model.tables.values(), model.weights.values()):
        digest.update(array.ravel().data)
    return f"checkpoint-{digest.hexdigest()[:16]}"
