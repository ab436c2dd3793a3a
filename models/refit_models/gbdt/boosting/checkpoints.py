"""Checkpoints of a fit, which it saves now and then so that it can resume after a kill."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.gbdt.boosting.booster import Booster, BoostingSetup, Callback
from refit_models.gbdt.model.forest import Forest
from refit_models.slots import SlotLayout
from refit_models.training.checkpoints import Checkpointer, run_fingerprint


@dataclass
class BoostingProgress:
    """How far a fit has come, apart from its trees. Checkpoints store these fields by name."""

    curve: list[tuple[float, float | None]] = field(default_factory=list)  # training and held-out loss by round
    best_rounds: int = 0  # new rounds at the least held-out loss
    best_loss: float | None = None
    best_weights: list[float] = field(default_factory=list)  # of all rounds at that moment; dropout changes them later
    members: list[dict[str, Any]] = field(default_factory=list)  # to train on all the rows, once the search is over
    assessed: dict[str, Any] = field(default_factory=dict)  # what the caller made of the held-out rows


class BoostingCheckpoints(Callback):
    """The callback that saves a fit's `progress` and its booster's rounds, and resumes from them."""

    def __init__(
        self, folder: Path, seconds: float, setup: BoostingSetup, layout: SlotLayout, row_arrays: Iterable[np.ndarray]
    ) -> None:
        """Reads any checkpoint, as every worker must. `row_arrays` are this one's binned rows, labels and weights."""
        fingerprint = _fit_fingerprint(setup, layout, row_arrays)
        self._checkpointer = Checkpointer(folder / "checkpoint.npz", fingerprint, setup.group, seconds=seconds)
        self.progress = BoostingProgress()
        self._saved_rounds: tuple[list[Forest], list[float]] | None = None
        if checkpoint := self._checkpointer.load():
            self.progress = BoostingProgress(**checkpoint.metadata["progress"])
            rounds = Forest.from_arrays(checkpoint.arrays).split(checkpoint.arrays["round_sizes"])
            self._saved_rounds = rounds, checkpoint.metadata["weights"]

    def before_boosting(self, booster: Booster) -> None:
        # The saved rounds are those of the first booster that runs. Of a blend they may be any member's, so there
        # the checkpoint gives only the choice of members.
        if self._saved_rounds and len(self.progress.members) <= 1:
            booster.restore(*self._saved_rounds)
        self._saved_rounds = None

    def after_round(self, booster: Booster) -> None:
        if self._checkpointer.is_due():
            arrays = Forest.concatenate(booster.rounds).to_arrays()
            arrays["round_sizes"] = np.array([len(trees) for trees in booster.rounds])
            metadata = {"progress": dataclasses.asdict(self.progress), "weights": booster.weights}
            self._checkpointer.save(metadata, arrays)


def _fit_fingerprint(setup: BoostingSetup, layout: SlotLayout, row_arrays: Iterable[np.ndarray]) -> str:
    """Identifies a fit by its settings, its features, the parent's trees and all workers' rows."""
    # A function goes by its name, since its repr holds an address.
    settings = [(key, getattr(value, "__qualname__", value)) for key, value in setup.config if key != "threads"]
    parent_forest = Forest.concatenate(setup.parent_rounds)
    arrays = *vars(setup.features).values(), *vars(parent_forest).values(), *row_arrays
    return run_fingerprint(repr((settings, setup.outputs, layout)), arrays, setup.group)
