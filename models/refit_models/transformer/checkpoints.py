"""What lets a killed run go on: plain arrays and JSON, each file replaced whole."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from refit_models.transformer.schedule import Progress
from refit_models.transformer.stepping import Stepper

FORMAT = 1


class Checkpoints:
    """The latest state of training, and the weights at its last few evaluations."""

    def __init__(self, folder: Path, stepper: Stepper, fingerprint: str) -> None:
        """`fingerprint` stands for the data and settings. A checkpoint with another is not resumed."""
        self._folder, self._model = folder, stepper.model
        self._identity = {"format": FORMAT, "fingerprint": fingerprint}
        self._variables = {weight.name: weight for weight in stepper.model.trainable_weights}
        self._variables |= {f"state_{index}": variable for index, variable in enumerate(stepper.variables)}

    def restore(self) -> Progress:
        """Sets the variables from the checkpoint, if there is one of this same run."""
        if not (self._folder / "latest.npz").exists():
            return Progress()
        with np.load(self._folder / "latest.npz") as stored:
            record = json.loads(stored["record"].item())
            if record["identity"] != self._identity:
                return Progress()
            for name, variable in self._variables.items():
                variable.assign(stored[name])
        return Progress(**record["progress"])

    def save(self, progress: Progress) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        recent = self._recent(progress)
        if recent and progress.evaluations[-1]["step"] == progress.steps:
            self._write(recent[-1], self._model.arrays())
        record = np.array(json.dumps({"identity": self._identity, "progress": dataclasses.asdict(progress)}))
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        self._write(self._folder / "latest.npz", arrays | {"record": record})
        for stale in set(self._folder.glob("weights-*.npz")) - set(recent):
            stale.unlink()

    def average(self, progress: Progress) -> dict[str, np.ndarray]:
        """The mean of the weights at the last `average_checkpoints` evaluations."""
        recent, mean = self._recent(progress), dict[str, np.ndarray]()
        for path in recent:
            with np.load(path) as stored:
                mean = {name: mean.get(name, 0) + stored[name] / len(recent) for name in stored.files}
        return mean

    def _recent(self, progress: Progress) -> list[Path]:
        evaluations = progress.evaluations[-self._model.config.average_checkpoints :]
        return [self._folder / f"weights-{evaluation['step']}.npz" for evaluation in evaluations]

    def _write(self, path: Path, arrays: Mapping[str, np.ndarray]) -> None:
        with open(self._folder / "unfinished", "wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
