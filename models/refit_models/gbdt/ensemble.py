"""A trained model."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.encoding import Encoder
from refit_models.gbdt.features import Features
from refit_models.gbdt.forest import Forest
from refit_models.gbdt.kernels import Workers, spans
from refit_models.gbdt.predicting import add_scores, find_leaves
from refit_models.slots import SlotLayout, SlotRows

FILE_NAME = "ensemble.npz"
_FORMAT = 1
_SPAN = 8000  # rows; no power of two, which would put all columns in the same cache sets


@dataclass(frozen=True)
class Ensemble:
    """A constant plus trees. It keeps only the features that its trees ask about."""

    layout: SlotLayout
    features: Features
    forest: Forest
    bias: np.ndarray  # float32 [outputs]
    round_sizes: np.ndarray  # the number of trees that each round left
    attempted_trees: int
    """Trees that were started, including those left without a split or cut by early stopping."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The values in the last fit of those settings whose defaults depend on the table."""

    @staticmethod
    def of(layout: SlotLayout, features: Features, rounds: list[Forest], bias: np.ndarray, attempted: int) -> Ensemble:
        forest = Forest.concatenate(rounds)
        used, renumbered = np.unique(forest.features, return_inverse=True)
        forest = dataclasses.replace(forest, features=renumbered.astype(np.int32))
        sizes = np.array([len(trees) for trees in rounds], np.int32)
        return Ensemble(layout, features.take(used), forest, bias, sizes, attempted)

    @property
    def rounds(self) -> int:
        return len(self.round_sizes)

    @property
    def finalized_trees(self) -> int:
        return len(self.forest)

    @property
    def used_slots(self) -> tuple[str, ...]:
        names = self.layout.names
        return tuple(names[slot] for slot in np.unique(self.features.slots))

    def split_rounds(self) -> list[Forest]:
        return [self.forest.slice(*bounds) for bounds in itertools.pairwise(np.cumsum([0, *self.round_sizes]))]

    def gains(self) -> dict[str, float]:
        """The total gain of the splits on each used slot, largest first."""
        totals = np.bincount(self.features.slots[self.forest.features], self.forest.gains)
        gains = zip(self.used_slots, totals[np.unique(self.features.slots)].tolist(), strict=True)
        return dict(sorted(gains, key=lambda item: -item[1]))

    def predict_raw(self, rows: SlotRows, threads: int | None = None) -> np.ndarray:
        """Float32 scores [rows, outputs], before any sigmoid or softmax."""
        scores = np.repeat(self.bias[:, None], len(rows), 1)

        def add(span: slice, codes: np.ndarray) -> None:
            add_scores(self.forest, codes, self.forest.features, slice(0, codes.shape[1]), scores, span.start)

        self.visit_codes(rows, add, threads)
        return scores.T

    def leaf_indices(self, rows: SlotRows, threads: int | None = None) -> np.ndarray:
        """The node of each tree at which each row ends, as [rows, trees]. Nodes count level by level from the root."""
        leaves = np.empty((len(rows), len(self.forest)), np.int32)

        def find(span: slice, codes: np.ndarray) -> None:
            leaves[span] = find_leaves(self.forest, codes).T - self.forest.roots

        self.visit_codes(rows, find, threads)
        return leaves

    def visit_codes(
        self, rows: SlotRows, visit: Callable[[slice, np.ndarray], None], threads: int | None, most_rows: int = _SPAN
    ) -> None:
        """Calls `visit` with each span of rows and its codes [features, rows], from several threads."""
        if (ours := _names_by_kind(self.layout)) != (theirs := _names_by_kind(rows.layout)):
            raise InputError(f"The model takes the slots {ours}, but the rows have {theirs}. Use `renumber` first.")
        encoder, workers = self._encoder, Workers(threads)
        size = min(most_rows, max(500, 2**23 // max(len(self.features), 1)), len(rows) // workers.threads + 1)
        work = len(rows) * (100 + 3 * len(self.forest))
        workers.map(lambda span: visit(span, encoder.columns(rows, span)), spans(len(rows), size), work)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.features, self.layout)

    def save(self, folder: str | Path, notes: Mapping[str, Any] | None = None) -> None:
        """Writes one file of plain arrays and JSON, whole or not at all. `load_with_notes` gives `notes` back."""
        header = {"format": _FORMAT, "layout": self.layout.model_dump(), "attempted": self.attempted_trees}
        header |= {"settings": dict(self.settings), "notes": notes or {}}
        arrays: dict[str, Any] = {f"features.{name}": array for name, array in vars(self.features).items()}
        arrays |= {f"forest.{name}": array for name, array in vars(self.forest).items()}
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        Path(folder).mkdir(parents=True, exist_ok=True)
        draft = Path(folder, f"{FILE_NAME}.partial")
        with draft.open("wb") as file:
            np.savez(file, bias=self.bias, round_sizes=self.round_sizes, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(Path(folder, FILE_NAME))

    @staticmethod
    def load(folder: str | Path) -> Ensemble:
        return Ensemble.load_with_notes(folder)[0]

    @staticmethod
    def load_with_notes(folder: str | Path) -> tuple[Ensemble, dict[str, Any]]:
        path = Path(folder, FILE_NAME)
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
            header = json.loads(arrays["header"].tobytes())
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a saved ensemble ({error}). Give the folder that `save` wrote.") from error
        if header["format"] != _FORMAT:
            raise InputError(f"{path} has format {header['format']}, and this Refit reads {_FORMAT}. Upgrade Refit.")
        features = Features(*(arrays[f"features.{field.name}"] for field in dataclasses.fields(Features)))
        forest = Forest(*(arrays[f"forest.{field.name}"] for field in dataclasses.fields(Forest)))
        layout = SlotLayout(**header["layout"])
        ensemble = Ensemble(
            layout, features, forest, arrays["bias"], arrays["round_sizes"], header["attempted"], header["settings"]
        )
        return ensemble, header["notes"]


def _names_by_kind(layout: SlotLayout) -> list[list[str]]:
    return [list(layout.dense), *([slot.name for slot in kind] for kind in (layout.sparse_floats, layout.sparse_ints))]
