"""The ensemble, which is a trained model, and the file that it is saved in."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.core import migrations
from refit_models.core.errors import InputError
from refit_models.core.objectives import Link
from refit_models.gbdt.data.encoder import BinEncoder
from refit_models.gbdt.data.features import TreeFeatures
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.model.predictor import add_scores, find_leaves
from refit_models.gbdt.parallel import ThreadPool, spans
from refit_models.slots import SlotLayout, SlotRows
from refit_models.training.arrays import UnreadableFileError, load_arrays, reading, save_arrays

FILE_NAME = "ensemble.npz"
_FORMAT = 1
_CODES_AT_ONCE = 2**23
_SPAN = 8000  # rows; no power of two, which would put all columns in the same cache sets


@dataclass(frozen=True)
class Ensemble:
    """A model whose raw scores are a constant plus the values of trees. It keeps only the features that they use."""

    layout: SlotLayout
    features: TreeFeatures
    forest: Forest
    bias: np.ndarray  # float32 [outputs]
    round_sizes: np.ndarray  # the number of trees that each round left
    attempted_trees: int
    """Trees that were started, including those left without a split or cut by early stopping."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The values in the last fit of those settings whose defaults depend on the table."""
    link: Link = "identity"
    """A regression's raw score is this function of its prediction."""
    monotone: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The slots with which every tree's value is `increasing` or `decreasing`."""

    @staticmethod
    def of(
        layout: SlotLayout, features: TreeFeatures, rounds: list[Forest], bias: np.ndarray, attempted: int
    ) -> Ensemble:
        """The ensemble of these rounds, without the features that none of them uses."""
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
        """The number of trees in the model."""
        return len(self.forest)

    @property
    def used_slots(self) -> tuple[str, ...]:
        """The names of the slots that some tree splits on, in the layout's order."""
        names = self.layout.names
        return tuple(names[slot] for slot in np.unique(self.features.slots))

    def split_rounds(self) -> list[Forest]:
        """The trees of each round."""
        return self.forest.split(self.round_sizes)

    def gains(self) -> dict[str, float]:
        """The total gain of the splits on each used slot, largest first."""
        totals = np.bincount(self.features.slots[self.forest.features], self.forest.gains)
        gains = zip(self.used_slots, totals[np.unique(self.features.slots)].tolist(), strict=True)
        return dict(sorted(gains, key=lambda item: -item[1]))

    def predict_raw(self, rows: SlotRows, threads: int | None = None) -> np.ndarray:
        """Float32 scores [rows, outputs], before any sigmoid, softmax or inverse of `link`."""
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
        encoder, thread_pool = self._encoder, ThreadPool(threads)
        rows_that_fit = max(500, _CODES_AT_ONCE // max(len(self.features), 1))
        rows_per_thread = len(rows) // thread_pool.size + 1
        row_spans = spans(len(rows), min(most_rows, rows_that_fit, rows_per_thread))
        nanoseconds = len(rows) * (100 + 3 * len(self.forest))
        thread_pool.map(lambda span: visit(span, encoder.columns(rows, span)), row_spans, nanoseconds)

    @functools.cached_property
    def _encoder(self) -> BinEncoder:
        return BinEncoder(self.features, self.layout)

    def save(self, folder: str | Path, notes: Mapping[str, Any] | None = None) -> None:
        """Writes one file of plain arrays and JSON, whole or not at all. `load_with_notes` gives `notes` back."""
        metadata = {
            "layout": self.layout.model_dump(),
            "attempted": self.attempted_trees,
            "settings": dict(self.settings),
            "link": self.link,
            "monotone": dict(self.monotone),
            "notes": notes or {},
        }
        arrays = {"bias": self.bias, "round_sizes": self.round_sizes}
        arrays |= {f"features.{name}": array for name, array in vars(self.features).items()}
        arrays |= self.forest.to_arrays()
        save_arrays(Path(folder, FILE_NAME), arrays, metadata, format_number=_FORMAT)

    @staticmethod
    def load(folder: str | Path) -> Ensemble:
        """The ensemble that `save` wrote to the folder."""
        return Ensemble.load_with_notes(folder)[0]

    @staticmethod
    def load_with_notes(folder: str | Path) -> tuple[Ensemble, dict[str, Any]]:
        """The same, and the notes that were saved with it."""
        path = Path(folder, FILE_NAME)
        try:
            metadata, arrays = load_arrays(path, format_number=_FORMAT)
        except (UnreadableFileError, PermissionError) as error:
            reason = error.reason if isinstance(error, UnreadableFileError) else error
            raise InputError(
                f"{path} is not a saved ensemble ({reason}). Give the folder that `save` wrote."
            ) from error
        with reading(path):
            metadata = migrations.ensemble_metadata(metadata)
            ensemble = Ensemble(
                layout=SlotLayout(**metadata["layout"]),
                features=TreeFeatures(
                    *(arrays[f"features.{field.name}"] for field in dataclasses.fields(TreeFeatures))
                ),
                forest=Forest.from_arrays(arrays),
                bias=arrays["bias"],
                round_sizes=arrays["round_sizes"],
                attempted_trees=metadata["attempted"],
                settings=metadata["settings"],
                link=metadata["link"],
                monotone=metadata["monotone"],
            )
            return ensemble, metadata["notes"]


def _names_by_kind(layout: SlotLayout) -> list[list[str]]:
    floats, ints = [slot.name for slot in layout.sparse_floats], [slot.name for slot in layout.sparse_ints]
    return [list(layout.dense), floats, ints]
