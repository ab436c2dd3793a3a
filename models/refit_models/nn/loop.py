"""The loop that trains a network on the rows of a table: epochs of gradient descent, and then posterior sampling."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import keras
import numpy as np
import pydantic

from refit_models.core.errors import InputError
from refit_models.nn.config import LoopSettings
from refit_models.nn.shuffle import ShuffledRows
from refit_models.nn.statistics import RowStatistics
from refit_models.nn.steps import Steps, read_variables, write_variables
from refit_models.nn.targets import Target, regression_metric
from refit_models.optimizers import SGLD, VariationalSGD
from refit_models.slots import LabelledRows
from refit_models.training.arrays import Arrays, flatten_arrays, nest_arrays
from refit_models.training.checkpoints import Checkpointer

logger = logging.getLogger("refit")

STEPS_IN_A_BLOCK = 128  # enough to make the call from Python cheap beside them
_MIN_IMPROVEMENT = 1e-4  # relative; a smaller one is kept, but does not put off stopping


class Epoch(NamedTuple):
    """One point of the learning curve, in log loss or in the metric of a regression's objective.

    `train` is the mean over the epoch's steps, with dropout.
    """

    number: int
    train: float
    validation: float | None


class Progress(pydantic.BaseModel):
    """The loop's state besides its arrays. Checkpoints store these fields by name."""

    curve: list[Epoch] = []
    blocks: int = 0  # done in the epoch under way
    loss: float = 0.0  # the sum over those blocks
    best_loss: float | None = None
    best_epoch: int = 0
    last_gain: int = 0  # the last epoch that improved by `_MIN_IMPROVEMENT`


class TrainingLoop:
    """Trains the variables in `steps`, and keeps the best epoch's values in `best_tables` and `best_weights`.

    Args:
        first_tables: The tables' values before training, which stay the best until an epoch beats them.
        checkpointer: With one, the loop saves its state between blocks, and resumes to the same result.
    """

    def __init__(
        self,
        steps: Steps,
        target: Target,
        first_tables: Arrays,
        config: LoopSettings,
        statistics: RowStatistics,
        checkpointer: Checkpointer | None,
    ) -> None:
        self._steps = steps
        self._target = target
        self._config = config
        self._statistics = statistics
        self._checkpointer = checkpointer
        self._block_size = steps.batch_size * STEPS_IN_A_BLOCK
        steps_in_an_epoch = math.ceil(statistics.rows / steps.batch_size)
        # An epoch of few steps says little, so a small table waits for more of them.
        self._patience = config.patience or int(np.clip(math.ceil(500 / steps_in_an_epoch), 2, 20))
        with steps.strategy.scope():
            optimizer = _dense_optimizer(config)
            optimizer.build(list(steps.weights.values()))
        # The moving average of the weights spans an epoch, within limits.
        horizon = int(np.clip(steps_in_an_epoch, 50, 500))
        self._train_on_block = steps.training_runner(optimizer, statistics.mean_weight, horizon)
        self._variables = {
            "weights": steps.weights,
            "averages": steps.averages,
            "optimizer": {str(index): variable for index, variable in enumerate(optimizer.variables)},
        }
        self.progress = Progress()
        self.best_tables: Arrays = first_tables
        self.best_weights: Arrays = read_variables(steps.weights)

    def run(self, rows: ShuffledRows, validation: Iterable[LabelledRows], on_epoch: Callable[[Epoch], None]) -> None:
        """Trains until the last epoch, or until `patience` epochs have brought no gain on `validation`."""
        if not self._resume():
            # The starting point competes too: a warm start may already be as good as it gets.
            self.progress.best_loss = self._steps.validate(validation)
        progress = self.progress
        stops_early = self._config.early_stopping and progress.best_loss is not None
        while (epochs_done := len(progress.curve)) < self._config.epochs:
            if stops_early and epochs_done - progress.last_gain >= self._patience:
                break
            self._train_epoch(epochs_done + 1, rows)
            self._end_epoch(epochs_done + 1, self._steps.validate(validation), stops_early)
            on_epoch(progress.curve[-1])

    @property
    def samples_posterior(self) -> bool:
        """Whether the settings name a sampler, so that `sample_posterior` is to follow `run`."""
        return self._config.optimizer in ("sgld", "variational_sgd")

    def sample_posterior(self, rows: ShuffledRows) -> Arrays:
        """Runs a Markov chain from the best epoch, and returns each weight's thinned samples, `[samples, ...]`.

        The tables are frozen, since all samples must share them.
        """
        steps, config, statistics, sampling = self._steps, self._config, self._statistics, self._config.sampling
        steps.write_tables(self.best_tables)
        write_variables(steps.weights, self.best_weights)
        # Twice the squared loss is the variance of the residuals, and twice another loss its dispersion.
        noise = 1.0 if len(statistics.class_shares) else max(2 * (self.progress.best_loss or 0), 1e-3)
        with steps.strategy.scope():
            optimizer = _sampler(config, statistics.rows, steps.batch_size)
            optimizer.build(list(steps.weights.values()))
        run = steps.sampling_runner(optimizer, statistics.rows, statistics.mean_weight, noise)
        # A sample can be taken only between blocks, so these are short. The epochs' numbers seed new orders of rows.
        block_size = steps.batch_size * min(sampling.thinning, 25)
        blocks = (block for epoch in itertools.count(config.epochs + 1) for block in rows.blocks(epoch, block_size))
        samples: list[Arrays] = []
        steps_taken, next_sample_at = 0, sampling.burnin + sampling.thinning
        while len(samples) < sampling.samples:
            block = next(blocks)
            if not math.isfinite(run(block)):
                raise InputError(f"`{config.optimizer}` diverged. Lower `sampling.learning_rate`.")
            steps_taken += math.ceil(len(block) / steps.batch_size)
            if steps_taken >= next_sample_at:
                samples.append(read_variables(steps.weights))
                next_sample_at = steps_taken + sampling.thinning
        return {name: np.stack([sample[name] for sample in samples]) for name in steps.weights}

    def _train_epoch(self, number: int, rows: ShuffledRows) -> None:
        """Takes an epoch's steps, less those of the blocks that were done before the checkpoint."""
        progress = self.progress
        for block in itertools.islice(rows.blocks(number, self._block_size), progress.blocks, None):
            progress.loss += self._train_on_block(block)
            progress.blocks += 1
            if not math.isfinite(progress.loss):
                raise InputError(
                    f"Training diverged in epoch {number}. Lower `learning_rate` or that of `table_optimizer`."
                )
            if self._checkpointer and self._checkpointer.is_due():
                self._checkpointer.save(progress.model_dump(), self._checkpoint_arrays())

    def _end_epoch(self, number: int, validation_loss: float | None, stops_early: bool) -> None:
        """Records the epoch, and keeps its values if they are the best (without early stopping, the last)."""
        progress = self.progress
        train_loss = progress.loss / (self._statistics.rows * self._statistics.mean_weight)
        validation_metric = None if validation_loss is None else self._metric(validation_loss)
        progress.curve.append(Epoch(number, self._metric(train_loss), validation_metric))
        progress.blocks, progress.loss = 0, 0.0
        if stops_early and validation_loss is not None and progress.best_loss is not None:
            if validation_loss < progress.best_loss * (1 - _MIN_IMPROVEMENT):
                progress.last_gain = number
            is_best = validation_loss < progress.best_loss
        else:
            is_best = number == self._config.epochs
        if is_best:
            progress.best_loss = train_loss if validation_loss is None else validation_loss
            progress.best_epoch = number
            self.best_tables = self._steps.read_tables()
            self.best_weights = read_variables(self._steps.averages)

    def _metric(self, loss: float) -> float:
        return loss if self._target.classes else regression_metric(self._target, loss)

    def _checkpoint_arrays(self) -> Arrays:
        arrays = {name: read_variables(variables) for name, variables in self._variables.items()}
        arrays["tables"] = self._steps.read_tables(slots=True)
        arrays["best_tables"] = self.best_tables
        arrays["best_weights"] = self.best_weights
        return flatten_arrays(arrays)

    def _resume(self) -> bool:
        """Restores the state from this run's checkpoint, and says whether there was one."""
        checkpoint = self._checkpointer.load() if self._checkpointer else None
        if checkpoint is None:
            return False
        arrays = nest_arrays(checkpoint.arrays)
        for name, variables in self._variables.items():
            write_variables(variables, arrays[name])
        self._steps.write_tables(arrays["tables"])
        self.best_tables, self.best_weights = arrays["best_tables"], arrays["best_weights"]
        self.progress = Progress.model_validate(checkpoint.metadata)
        logger.info("Resuming in epoch %d from a checkpoint.", len(self.progress.curve) + 1)
        return True


def default_batch_size(rows: int) -> int:
    """Returns the power of two that makes an epoch about 128 steps, within limits."""
    return int(np.clip(2 ** round(math.log2(rows / 128)), 32, 1024))


def _dense_optimizer(config: LoopSettings) -> keras.optimizers.Optimizer:
    """Returns the optimizer of the descent. A sampler's chain starts from where Adam ends."""
    if config.optimizer == "adagrad":
        return keras.optimizers.Adagrad(config.learning_rate or 0.05, initial_accumulator_value=1e-3)
    if config.optimizer == "sgd":
        return keras.optimizers.SGD(config.learning_rate or 0.05)
    return keras.optimizers.Adam(config.learning_rate or 0.002)


def _sampler(config: LoopSettings, rows: int, batch_size: int) -> keras.optimizers.Optimizer:
    rate, burnin = config.sampling.learning_rate, config.sampling.burnin
    if config.optimizer == "sgld":
        # The setting is the drift of a step, ηN/2, which suits any number of rows N. `SGLD` takes η.
        return SGLD(2 * (rate or 0.0005) / rows, num_pseudo_batches=rows, burnin=burnin, seed=config.seed)
    return VariationalSGD(batch_size, rows, rate or 0.02, burnin=burnin)
