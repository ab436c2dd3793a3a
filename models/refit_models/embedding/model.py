"""A wide-and-deep model as plain arrays and JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refit_models.embedding.architecture import Architecture
from refit_models.embedding.numeric import NumberEncoding
from refit_models.errors import InputError

FORMAT = 1
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class EmbeddingModel:
    architecture: Architecture
    numbers: NumberEncoding
    slot_keys: Arrays
    """By categorical slot, the key of each id."""
    table_keys: Arrays
    """By embedding, the sorted keys of its rows. The row after them is for unseen ids."""
    tables: Arrays
    """By `tbl_` name."""
    weights: Arrays
    """The dense weights that predict best."""
    samples: Arrays
    """Posterior samples of them, stacked on a first axis. Empty without a sampling optimizer."""

    def save(self, folder: Path) -> None:
        """Writes `arrays.npz`, `embedding_spec.json` and, last, `model.json`."""
        folder.mkdir(parents=True, exist_ok=True)
        groups = {name: getattr(self, name) for name in ("slot_keys", "table_keys", "tables", "weights", "samples")}
        save_groups(folder / "arrays.npz", groups | {"numbers": self.numbers._asdict()})
        (folder / "embedding_spec.json").write_text(self.architecture.spec.model_dump_json(indent=1), "utf-8")
        description = {"format": FORMAT, "architecture": self.architecture.model_dump()}
        (folder / "model.json").write_text(json.dumps(description))

    @staticmethod
    def load(folder: Path) -> EmbeddingModel:
        try:
            description = json.loads((folder / "model.json").read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            raise InputError(f"{folder} holds no whole embedding model.") from None
        if description.get("format") != FORMAT:
            raise InputError(f"{folder} has model format {description.get('format')}, not {FORMAT}. Upgrade Refit.")
        groups = load_groups(folder / "arrays.npz")
        return EmbeddingModel(
            Architecture.model_validate(description["architecture"]),
            NumberEncoding(**groups["numbers"]),
            *(groups[name] for name in ("slot_keys", "table_keys", "tables", "weights", "samples")),
        )


def save_groups(path: Path, groups: dict[str, Arrays]) -> None:
    """One `.npz` with the keys `GROUP/NAME`, which appears whole or not at all."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, **{f"{group}/{name}": array for group in groups for name, array in groups[group].items()})
    partial.replace(path)


def load_groups(path: Path) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = defaultdict(dict)
    with np.load(path) as archive:
        for key in archive.files:
            group, name = key.split("/", 1)
            groups[group][name] = archive[key]
    return groups
