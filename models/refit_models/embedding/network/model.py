"""A wide-and-deep model as plain arrays and JSON."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from refit_models.core.errors import InputError
from refit_models.embedding.network.architecture import Architecture
from refit_models.embedding.network.numeric import NumberEncoding
from refit_models.training.arrays import (
    Arrays,
    UnreadableFileError,
    atomic_write,
    flatten_arrays,
    load_arrays,
    load_json,
    nest_arrays,
    save_arrays,
    save_json,
)

FORMAT = 1
_ARRAY_FIELDS = ("slot_keys", "table_keys", "tables", "weights", "samples")


@dataclass(frozen=True)
class EmbeddingModel:
    """Everything that a prediction or a warm start needs."""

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
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS} | {"numbers": self.numbers._asdict()}
        save_arrays(folder / "arrays.npz", flatten_arrays(arrays))
        with atomic_write(folder / "embedding_spec.json") as file:
            file.write(self.architecture.spec.model_dump_json(indent=1).encode())
        save_json(folder / "model.json", {"architecture": self.architecture.model_dump()}, format_number=FORMAT)

    @staticmethod
    def load(folder: Path) -> EmbeddingModel:
        try:
            metadata = load_json(folder / "model.json", format_number=FORMAT)
            arrays = nest_arrays(load_arrays(folder / "arrays.npz", format_number=None).arrays)
        except UnreadableFileError:
            raise InputError(f"{folder} holds no whole embedding model.") from None
        return EmbeddingModel(
            architecture=Architecture.model_validate(metadata["architecture"]),
            numbers=NumberEncoding(**arrays["numbers"]),
            **{name: arrays[name] for name in _ARRAY_FIELDS},
        )
