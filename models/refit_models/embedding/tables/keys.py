"""Table rows are known by a 63-bit fingerprint of their raw id, since slot ids are renumbered in every run."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.slots import SparseSlot

RawIds = Sequence[str] | Sequence[bytes] | np.ndarray
UNSEEN = -1


def fingerprints(ids: RawIds) -> np.ndarray:
    return tf.strings.to_hash_bucket_fast(tf.constant(np.asarray(ids, object), tf.string), 2**63 - 1).numpy()


def slot_keys(slot: SparseSlot, vocabulary: RawIds | None) -> np.ndarray:
    """The key of each of a slot's ids. Without a vocabulary, an id stands for itself among slots of the same size."""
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
    """Where each key is among a table's sorted keys. The rest get the row after those, which is for unseen ids."""
    unseen_row = len(table_keys)
    rows = np.searchsorted(table_keys, keys)
    # A key above all of the table's gets the position `unseen_row`, so there must be something there to compare with.
    is_known = np.append(table_keys, UNSEEN)[rows] == keys
    return np.where(is_known, rows, unseen_row).astype(np.int32)
