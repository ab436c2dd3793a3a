"""A wide-and-deep model as it is stored: an architecture in JSON, and plain arrays.

A slot's ids are numbered anew in every run, so a table's rows are known by *keys*: 63-bit fingerprints of the raw
values. That lets columns share a table, and lets tonight's model start from last night's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.core.files import atomic_write
from refit_models.nn.inputs import NumberEncoding
from refit_models.nn.tables import EmbeddingConfigSpec, Feature
from refit_models.nn.targets import Target
from refit_models.slots import SlotLayout, SparseSlot
from refit_models.training.arrays import (
    Arrays,
    UnreadableFileError,
    flatten_arrays,
    load_arrays,
    load_json,
    nest_arrays,
    save_arrays,
    save_json,
)

WIDE = "__wide__"
"""The feature, and the table, with a linear weight for each id of each categorical column."""
CROSSES = "__crosses__"
"""The same for hashed combinations of values."""
LAST = "__last__"
"""Ends the name of the feature that has a list's last ids as a sequence, newest first."""
UNSEEN = -1
"""The key of a slot's last id, which stands for unseen values. No fingerprint is negative."""

FORMAT = 1
_ARRAY_FIELDS = ("slot_keys", "table_keys", "tables", "weights", "samples")

RawIds = Sequence[str] | Sequence[bytes] | np.ndarray


class Architecture(Target):
    """What a wide-and-deep model is made of, apart from its arrays."""

    layout: SlotLayout
    spec: EmbeddingConfigSpec
    """A feature for each categorical slot, then `WIDE`, `CROSSES` and the sequences, where there are any."""
    crosses: tuple[tuple[str, ...], ...]
    hidden: tuple[int, ...]
    weight_scales: dict[str, float]
    """What the weights of each weighted slot are divided by."""
    matches: tuple[tuple[str, str], ...] = ()
    """The pairs of features that share a table, and whose likeness is an input. A sequence comes first in its pair."""

    @property
    def embedded(self) -> list[Feature]:
        """The features whose vectors go into the deep part."""
        features = self.spec.features
        return [one for one in features if one.name not in (WIDE, CROSSES) and not one.max_sequence_length]

    @property
    def sequences(self) -> list[Feature]:
        return [feature for feature in self.spec.features if feature.max_sequence_length]

    @property
    def wide_rows(self) -> dict[str, slice]:
        """Each column's part of the wide table, which is in the order of the column's own table."""
        parts, start = {}, 0
        for feature in self.embedded:
            parts[feature.name] = slice(start, start + feature.table.vocabulary_size)
            start += feature.table.vocabulary_size
        return parts


@dataclass(frozen=True)
class EmbeddingModel:
    """A wide-and-deep model, with everything that a prediction or a warm start needs."""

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
        """Reads what `save` wrote."""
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


def fingerprints(ids: RawIds) -> np.ndarray:
    """Returns the key of each raw value, as int64. It is the same on every machine."""
    return tf.strings.to_hash_bucket_fast(tf.constant(np.asarray(ids, object), tf.string), 2**63 - 1).numpy()


def slot_keys(slot: SparseSlot, vocabulary: RawIds | None) -> np.ndarray:
    """Returns the key of each of a slot's ids, with `UNSEEN` for the last.

    Without a vocabulary, an id stands for itself among slots of the same size.
    """
    if vocabulary is None:
        first_key = slot.size << 32
        return np.append(first_key + np.arange(slot.size - 1, dtype=np.int64), UNSEEN)
    if len(vocabulary) != slot.size - 1:
        raise InputError(
            f"The vocabulary of {slot.name!r} has {len(vocabulary)} values, but its slot has {slot.size - 1} "
            "besides the unseen one. Pass the vocabulary that the rows were numbered by."
        )
    return np.append(fingerprints(vocabulary), UNSEEN)


def rows_of(keys: np.ndarray, table_keys: np.ndarray) -> np.ndarray:
    """Returns where each key is among a table's sorted keys. The rest get the next row, which is for unseen ids."""
    unseen_row = len(table_keys)
    rows = np.searchsorted(table_keys, keys)
    # A key above all of the table's gets the position `unseen_row`, so there must be something there to compare with.
    is_known = np.append(table_keys, UNSEEN)[rows] == keys
    return np.where(is_known, rows, unseen_row).astype(np.int32)
