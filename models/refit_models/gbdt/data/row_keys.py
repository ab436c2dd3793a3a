"""A hash of each row's codes, by which repeated rows are kept in one fold."""

import numpy as np

from refit_models.gbdt.data.binned_rows import BinnedRows
from refit_models.gbdt.parallel import spans

_SPAN = 8192


def mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer (Steele, Lea and Flood 2014), on uint64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def content_keys(rows: BinnedRows) -> np.ndarray:
    """Uint64 [rows]: a random linear function of the codes."""
    factors = mixed(np.arange(1, rows.layout.words_per_row + 1, dtype=np.uint64)) | np.uint64(1)
    keys = np.concatenate([rows.by_row[span] @ factors for span in spans(len(rows), _SPAN)])
    if len(rows.row_bins):
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed(rows.row_bins.astype(np.uint64)))])
        keys += np.diff(sums[rows.row_offsets])
    return keys
