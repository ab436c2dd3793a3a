"""The first values of a table that a history shares with a candidate: the histories' own WALS factors.

A click says one bit about one pair of items, where a history says which items go together. From labels alone, a table
of many items would learn its rows by heart before it had learnt that.
"""

from collections.abc import Collection

import numpy as np
import scipy.sparse

from refit_models.embedding.model import LAST, EmbeddingModel, rows_of
from refit_models.slots import SlotRows
from refit_models.wals.estimator import WALS

HISTORY_ROWS = 500_000  # that are factorized
_SWEEPS, _UNOBSERVED_WEIGHT = 10, 0.1
_SHARE_OF_NOISE = 0.35


def start_from_histories(model: EmbeddingModel, rows: SlotRows, kept: Collection[str], seed: int) -> None:
    """Writes the tables of the model's sequences, but for those named in `kept`. An id in no history stays as it is."""
    slots = dict(zip((slot.name for slot in rows.layout.sparse_ints), rows.sparse_ints, strict=True))
    sequences = [feature for feature in model.architecture.sequences if feature.table.name not in kept]
    for table in dict.fromkeys(feature.table for feature in sequences):
        parts = []
        for name in (feature.name.removesuffix(LAST) for feature in sequences if feature.table == table):
            ids = rows_of(model.slot_keys[name], model.table_keys[table.name])[slots[name].ids]
            entries = np.ones(len(ids), np.float32), ids, slots[name].offsets
            parts.append(scipy.sparse.csr_matrix(entries, (len(rows), table.vocabulary_size)))
        matrix = scipy.sparse.vstack(parts, "csr")[:, :-1]  # less the unseen ids
        matrix.sum_duplicates()
        matrix = _distinct_rows(matrix.sign())
        if not matrix.nnz:
            continue
        # λ is a share of the largest singular value that noise alone would give.
        noise = np.sqrt(matrix.nnz / matrix.shape[0]) + np.sqrt(matrix.nnz / matrix.shape[1])
        settings = {"max_sweeps": _SWEEPS, "unobserved_weight": _UNOBSERVED_WEIGHT, "frequency_exponent": 1}
        solver = WALS(rank=min(table.dimension, 256), regularization=_SHARE_OF_NOISE * noise, seed=seed, **settings)
        factors = solver.fit(matrix).column_factors_
        known = np.flatnonzero(norms := np.linalg.norm(factors, axis=1))
        limit = model.architecture.spec.clipping_limit or np.inf
        vectors = (factors[known] / norms[known, None]).clip(-limit, limit)
        model.tables[table.table_name][known, : factors.shape[1]] = vectors


def _distinct_rows(matrix: scipy.sparse.csr_matrix) -> scipy.sparse.csr_matrix:
    """Keeps each history of several ids once, however many candidates it came with."""
    sums = matrix @ np.random.default_rng(0).random(matrix.shape[1])  # equal for equal rows only
    distinct = matrix[np.unique(sums, return_index=True)[1]]
    return distinct[np.diff(distinct.indptr) > 1]
