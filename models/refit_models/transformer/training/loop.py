"""A translator's training loop: steps, evaluations and checkpoints, until a limit is reached."""

import dataclasses
import itertools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.nn.accelerator import Accelerator
from refit_models.nn.layers import Tensor
from refit_models.training.arrays import Arrays, load_arrays, save_arrays
from refit_models.training.checkpoints import Checkpointer, run_fingerprint
from refit_models.training.summaries import SummaryWriter
from refit_models.transformer.batches import PackedBatch, epoch
from refit_models.transformer.corpus import Corpus
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.schedule import TransformerProgress, TransformerSchedule
from refit_models.transformer.training.step import DataParallelTransformerStep, TransformerStep
from refit_models.transformer.training.strategy_step import StrategyTransformerStep
from refit_models.transformer.training.validation import TransformerValidation

CHECKPOINT_SECONDS = 300  # the most work that a kill loses
SUMMARY_STEPS = 50

StepCallback = Callable[[TransformerProgress, float | None], None]


class TransformerTrainingLoop:
    """Trains `model` in place, from the checkpoint in `folder` if that is one of this same run."""

    def __init__(
        self,
        model: Transformer,
        corpus: Corpus,
        validation: TransformerValidation,
        folder: Path,
        tensorboard: str | os.PathLike[str] | None,
        group: Group,
        accelerator: Accelerator,
    ) -> None:
        self.model, self.corpus, self.validation, self.group = model, corpus, validation, group
        self.writer = SummaryWriter(tensorboard)
        tokens = corpus.target_tokens
        self.schedule = TransformerSchedule(model.config, tokens)
        self.train_step: TransformerStep
        on_gpu = "GPU" in accelerator.device
        if accelerator.is_distributed:
            self.train_step = StrategyTransformerStep(model, tokens, accelerator)
        elif group.size > 1:
            self.train_step = DataParallelTransformerStep(model, tokens, group, xla=on_gpu)
        else:
            self.train_step = TransformerStep(model, tokens, xla=on_gpu)
        fingerprint = _chiefs_fingerprint(model, corpus, group)
        self.checkpoints = TransformerCheckpoints(folder, self.train_step, fingerprint, group)
        self.progress = self.checkpoints.restore()
        self._unread: list[tuple[Tensor, Tensor]] = []
        self.train_step.to_devices()

    def run(self, started: float, on_step: StepCallback | None) -> str:
        """Trains, and returns the key of the limit. `started` is this process's start on the monotonic clock."""
        progress, config = self.progress, self.model.config
        origin = started - progress.seconds  # time spent before the checkpoint counts too
        saved_at = progress.seconds
        while not (limit := self.schedule.stopped_by(progress)):
            batches = epoch(self.corpus, config.batch_tokens, (config.seed, progress.epochs))
            # The seed and the epoch fix the order of the batches, so a resumed run skips those that it has done.
            for batch in itertools.islice(batches, progress.epoch_steps, None):
                self._step(batch)
                # The chief's clock, so that all workers evaluate and stop at the same step.
                progress.seconds = float(self.group.broadcast(np.array([time.monotonic() - origin]))[0])
                evaluating = self.schedule.evaluation_is_due(progress) or self.schedule.stopped_by(progress)
                saving = evaluating or progress.seconds - saved_at > CHECKPOINT_SECONDS
                if saving:
                    self._read_losses()
                    self.train_step.to_host()
                if evaluating:
                    self._evaluate()
                if saving and self.group.is_chief:
                    self.checkpoints.save(progress)
                    saved_at = progress.seconds
                if on_step:
                    on_step(progress, self.schedule.share_done(progress))
                if self.schedule.stopped_by(progress):
                    break
        self.writer.close()
        return limit

    def average_if_better(self) -> bool:
        """Takes the mean weights of the last evaluations if they validate better, and says whether it did."""
        if min(len(self.progress.evaluations), self.model.config.average_checkpoints) < 2:
            return False
        last = self.model.arrays()
        mean = self.checkpoints.average(self.progress) if self.group.is_chief else last
        self.model.assign({name: self.group.broadcast(mean[name]) for name in last})
        if self.validation.measure()["bleu_uncased"] > self.progress.evaluations[-1]["bleu_uncased"]:
            return True
        self.model.assign(last)
        return False

    def _step(self, batch: PackedBatch) -> None:
        """Learns from one batch, and moves the progress on."""
        progress = self.progress
        rate_factor = self.schedule.rate_factor(progress)
        self._unread.append(self.train_step.step(batch, rate_factor))
        progress.steps += 1
        progress.epoch_steps += 1
        progress.epoch_tokens += int(np.count_nonzero(batch.target))
        if progress.epoch_tokens == self.corpus.target_tokens:
            progress.epochs, progress.epoch_steps, progress.epoch_tokens = progress.epochs + 1, 0, 0
        if progress.steps == 1 or progress.steps % SUMMARY_STEPS == 0:
            loss, norm = self._read_losses()[-1]
            learning_rate = rate_factor * self.model.config.peak_rate
            self._summarize("train", {"loss": loss, "learning_rate": learning_rate, "gradient_norm": norm})

    def _read_losses(self) -> list[tuple[float, float]]:
        """The loss and the gradient's norm of each step since the last call.

        Reading one waits for the device. Between two calls the host queues steps ahead of it.
        """
        read, self._unread = [(float(loss), float(norm)) for loss, norm in self._unread], []
        for step, values in enumerate(read, self.progress.steps - len(read) + 1):
            if not math.isfinite(sum(values)):
                raise InputError(f"Training diverged at step {step}. Lower `learning_rate`.")
        return read

    def _evaluate(self) -> None:
        """Measures the model on the validation sample, and adds a point to the learning curve."""
        progress, metrics = self.progress, self.validation.measure()
        place = {"step": progress.steps, "epoch": self.schedule.epochs_done(progress), "minutes": progress.seconds / 60}
        progress.evaluations.append(place | metrics)
        self._summarize("validation", metrics)

    def _summarize(self, prefix: str, values: dict[str, float]) -> None:
        self.writer.write([(self.progress.steps, {f"{prefix}/{name}": value for name, value in values.items()})])


def _chiefs_fingerprint(model: Transformer, corpus: Corpus, group: Group) -> str:
    """Identifies the run by its settings, tokens and first weights, which other processors may round differently."""
    settings = model.config.model_dump_json(exclude={"accelerator"})  # a run may resume on other hardware
    own = run_fingerprint(f"{settings} {len(corpus)} {corpus.checksum()}", [model.table.numpy()])
    return group.broadcast(np.frombuffer(own.encode(), np.uint8)).tobytes().decode()


class TransformerCheckpoints:
    """The files of a run: its latest state, for resuming, and its weights at the last evaluations, for averaging."""

    def __init__(
        self, folder: Path, train_step: TransformerStep, fingerprint: str, group: Group = SINGLE_WORKER
    ) -> None:
        """`fingerprint` stands for the data and settings. A checkpoint with another is not resumed."""
        self._folder = folder
        self._model = train_step.model
        self._variables = {weight.name: weight for weight in train_step.model.trainable_weights}
        self._variables |= {f"state_{index}": variable for index, variable in enumerate(train_step.variables)}
        self._checkpointer = Checkpointer(folder / "checkpoint.npz", fingerprint, group)

    def restore(self) -> TransformerProgress:
        """Sets the variables from the checkpoint, if there is one of this same run."""
        checkpoint = self._checkpointer.load()
        if checkpoint is None:
            return TransformerProgress()
        for name, variable in self._variables.items():
            variable.assign(checkpoint.arrays[name])
        return TransformerProgress(**checkpoint.metadata)

    def save(self, progress: TransformerProgress) -> None:
        """Writes weights before the checkpoint that needs them, and deletes older ones after it. For the chief only."""
        recent = self._recent_weights(progress)
        if recent and progress.evaluations[-1]["step"] == progress.steps:
            save_arrays(recent[-1], self._model.arrays())
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        self._checkpointer.save(dataclasses.asdict(progress), arrays)
        for stale in set(self._folder.glob("weights-*.npz")) - set(recent):
            stale.unlink()

    def average(self, progress: TransformerProgress) -> Arrays:
        """Returns the mean of the weights at the last `average_checkpoints` evaluations."""
        recent = self._recent_weights(progress)
        mean: Arrays = {}
        for path in recent:
            for name, weight in load_arrays(path, format_number=None).arrays.items():
                mean[name] = mean.get(name, 0) + weight / len(recent)
        return mean

    def _recent_weights(self, progress: TransformerProgress) -> list[Path]:
        evaluations = progress.evaluations[-self._model.config.average_checkpoints :]
        return [self._folder / f"weights-{evaluation['step']}.npz" for evaluation in evaluations]
