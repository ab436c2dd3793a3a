"""Saves a fit's progress now and then, so that a killed fit can go on."""

import dataclasses
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.booster import Booster, Setup
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.forest import Forest
from refit_models.slots import SlotLayout


@dataclass
class Progress:
    """How far a fit has come, apart from its trees."""

    curve: list[tuple[float, float | None]] = field(default_factory=list)  # training and validation loss by round
    best_rounds: int = 0
    best_loss: float | None = None
    best_weights: list[float] = field(default_factory=list)
    searching: bool = True  # or training the final ensemble


class Checkpoints:
    """One checkpoint in `folder`, replaced whole. One from other rows or settings, or a damaged one, is ignored.

    Every worker reads it, and the chief writes it.
    """

    def __init__(
        self, folder: str | Path, seconds: float, setup: Setup, layout: SlotLayout, blocks: Iterable[np.ndarray]
    ) -> None:
        self._folder, self._seconds, self._setup, self._layout = folder, seconds, setup, layout
        self._saved_at = time.monotonic()
        self._loaded: tuple[list[Forest], list[float]] | None = None
        settings = {key: getattr(value, "__qualname__", value) for key, value in setup.config if key != "threads"}
        self._fingerprint = zlib.crc32(repr((settings, setup.outputs, layout)).encode())
        inherited = vars(Forest.concatenate(setup.inherited)).values()
        for array in [*vars(setup.features).values(), *inherited, *blocks]:
            self._fingerprint = zlib.crc32(array.data, self._fingerprint)
        self._fingerprint = zlib.crc32(np.concatenate(setup.group.gather(np.array([self._fingerprint], np.int64))).data)

    def load(self) -> Progress | None:
        progress = self._read()
        rounds = len(self._loaded[0]) if self._loaded else 0
        self._setup.group.expect_same_checkpoint(rounds if progress and progress.searching else -rounds, self._folder)
        return progress

    def _read(self) -> Progress | None:
        try:
            ensemble, notes = Ensemble.load_with_notes(self._folder)
        except InputError:
            return None
        if notes.get("fingerprint") != self._fingerprint:
            return None
        self._loaded = ensemble.split_rounds(), notes["weights"]
        return Progress(**notes["progress"])

    def restore(self, booster: Booster) -> None:
        """Hands the loaded trees, if any, to the first booster that asks."""
        if self._loaded:
            booster.restore(*self._loaded)
        self._loaded = None

    def save_if_due(self, progress: Progress, booster: Booster) -> None:
        if not self._setup.group.is_chief or time.monotonic() - self._saved_at < self._seconds:
            return
        sizes = np.array([len(trees) for trees in booster.rounds])
        ensemble = Ensemble(
            self._layout, self._setup.features, Forest.concatenate(booster.rounds), booster.bias, sizes, 0
        )
        notes = {"fingerprint": self._fingerprint, "progress": dataclasses.asdict(progress), "weights": booster.weights}
        ensemble.save(self._folder, notes)
        self._saved_at = time.monotonic()
