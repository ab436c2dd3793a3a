"""What a Transformer's training saves: its latest state, for resuming, and recent weights, for averaging."""

import dataclasses
from pathlib import Path

from refit_models.core.distributed.group import SINGLE_WORKER, Group
from refit_models.training.arrays import Arrays, load_arrays, save_arrays
from refit_models.training.checkpoints import Checkpointer
from refit_models.transformer.training.schedule import TransformerProgress
from refit_models.transformer.training.step import TransformerStep


class TransformerCheckpoints:
    """The latest state of training, and the weights at its last few evaluations. Only the chief calls `save`."""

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
        """Writes weights before the checkpoint that needs them, and deletes older ones after it."""
        recent = self._recent_weights(progress)
        if recent and progress.evaluations[-1]["step"] == progress.steps:
            save_arrays(recent[-1], self._model.arrays())
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        self._checkpointer.save(dataclasses.asdict(progress), arrays)
        for stale in set(self._folder.glob("weights-*.npz")) - set(recent):
            stale.unlink()

    def average(self, progress: TransformerProgress) -> Arrays:
        """The mean of the weights at the last `average_checkpoints` evaluations."""
        recent = self._recent_weights(progress)
        mean: Arrays = {}
        for path in recent:
            for name, weight in load_arrays(path, format_number=None).arrays.items():
                mean[name] = mean.get(name, 0) + weight / len(recent)
        return mean

    def _recent_weights(self, progress: TransformerProgress) -> list[Path]:
        evaluations = progress.evaluations[-self._model.config.average_checkpoints :]
        return [self._folder / f"weights-{evaluation['step']}.npz" for evaluation in evaluations]
