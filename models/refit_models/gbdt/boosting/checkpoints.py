"""What a fit saves now and then, so that it can resume after a kill."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.gbdt.boosting.booster import Booster, BoostingSetup
from refit_models.gbdt.model.forest import Forest
from refit_models.slots import SlotLayout
from refit_models.training.arrays import StoredArrays, load_arrays, reading
from refit_models.training.checkpoints import Checkpointer


@dataclass
class BoostingProgress:
    """How far a fit has come, apart from its trees. Checkpoints store these fields by name."""

    curve: list[tuple[float, float | None]] = field(default_factory=list)  # training and validation loss by round
    best_rounds: int = 0
    best_loss: float | None = None
    best_weights: list[float] = field(default_factory=list)
    searching: bool = True  # for the best number of rounds, or else training the final ensemble
    members: list[dict[str, Any]] = field(default_factory=list)  # of a blend, once the search has chosen them
    assessed: dict[str, Any] = field(default_factory=dict)  # what the caller made of the held-out rows


class BoostingCheckpoints:
    """Puts a fit's progress and one booster's rounds into a `Checkpointer`, and takes them out again."""

    def __init__(
        self, folder: Path, seconds: float, setup: BoostingSetup, layout: SlotLayout, row_arrays: Iterable[np.ndarray]
    ) -> None:
        """`row_arrays` are this worker's binned rows, labels and weights."""
        fingerprint = _fingerprint(setup, layout, row_arrays)
        self._checkpointer = Checkpointer(
            folder / "checkpoint.npz",
            fingerprint,
            setup.group,
            seconds=seconds,
            read_format_1=functools.partial(_read_format_1, folder, fingerprint),
        )
        self._loaded: tuple[list[Forest], list[float]] | None = None

    def load(self) -> BoostingProgress:
        """The saved progress, or that of a new fit. Every worker must call it."""
        checkpoint = self._checkpointer.load()
        if checkpoint is None:
            return BoostingProgress()
        rounds = Forest.from_arrays(checkpoint.arrays).split(checkpoint.arrays["round_sizes"])
        self._loaded = rounds, checkpoint.metadata["weights"]
        return BoostingProgress(**checkpoint.metadata["progress"])

    def restore(self, booster: Booster) -> None:
        """Hands the loaded rounds, if any, to the first booster that asks."""
        if self._loaded:
            booster.restore(*self._loaded)
        self._loaded = None

    def save_if_due(self, progress: BoostingProgress, booster: Booster) -> None:
        if self._checkpointer.is_due():
            arrays = Forest.concatenate(booster.rounds).to_arrays()
            arrays["round_sizes"] = np.array([len(trees) for trees in booster.rounds])
            self._checkpointer.save({"progress": dataclasses.asdict(progress), "weights": booster.weights}, arrays)


def _fingerprint(setup: BoostingSetup, layout: SlotLayout, row_arrays: Iterable[np.ndarray]) -> int:
    """A checksum of the settings, the features, the parent's trees and all workers' rows.

    Checkpoints store it, so a change to any part or to their order makes existing ones useless.
    """
    settings = {key: getattr(value, "__qualname__", value) for key, value in setup.config if key != "threads"}
    checksum = zlib.crc32(repr((settings, setup.outputs, layout)).encode())
    parent_forest = Forest.concatenate(setup.parent_rounds)
    for array in [*vars(setup.features).values(), *vars(parent_forest).values(), *row_arrays]:
        checksum = zlib.crc32(array.data, checksum)
    all_checksums = np.concatenate(setup.group.all_gather(np.array([checksum], np.int64)))
    return zlib.crc32(all_checksums.data)


# Released in format 1: a checkpoint was a saved ensemble, with the fingerprint and the progress in its notes.
def _read_format_1(folder: Path, fingerprint: int) -> StoredArrays | None:
    path = folder / "ensemble.npz"
    if not path.exists():
        return None
    metadata, arrays = load_arrays(path, format_number=1)
    with reading(path):
        notes = metadata["notes"]
        if notes.get("fingerprint") != fingerprint:
            return None
        return StoredArrays({"progress": notes["progress"], "weights": notes["weights"]}, arrays)
