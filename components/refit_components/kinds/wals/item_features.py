"""A catalogue's typed columns as one sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from refit_components.data.spec import Column
from refit_components.data.values.cells import lengths, singletons
from refit_components.data.values.convert import WEIGHT_SUFFIX, convert
from refit_components.data.values.dates import unix_seconds

_KNOTS = 9


def feature_matrix(table: pa.Table, columns: Sequence[Column]) -> sparse.csr_matrix:
    """float32 [rows, features]: a constant, and for each column a block whose rows have a length of about 1."""
    blocks = [_block(table[column.name].combine_chunks(), column) for column in columns]
    return sparse.csr_matrix(sparse.hstack([sparse.csr_matrix(np.ones((len(table), 1))), *blocks]), dtype=np.float32)


def _block(cells: pa.Array, column: Column) -> sparse.csr_matrix:
    if column.type in ("number", "timestamp"):
        return _interpolated(cells.to_numpy(False) if column.type == "number" else unix_seconds(cells))
    if column.type == "vector":
        vectors = np.zeros((len(cells), column.width or 0))
        vectors[lengths(cells) > 0] = cells.flatten().to_numpy(False).reshape(-1, vectors.shape[1])
        vectors = np.nan_to_num(vectors, posinf=0, neginf=0)
        return sparse.csr_matrix(vectors / (np.sqrt(np.mean(np.sum(vectors**2, axis=1))) or 1))
    if column.type == "text":
        return _terms(pc.split_pattern_regex(pc.utf8_lower(cells), r"[^\pL\pN]+"))
    if column.type == "category":
        return _terms(singletons(cells))
    return _terms(convert(cells, column) if pa.types.is_string(cells.type) else cells, column.type == "weighted")


def _terms(lists: pa.Array, weighted: bool = False) -> sparse.csr_matrix:
    """A feature for each term that two rows or more hold. A term of one row would only restate that row's id."""
    terms, weights = lists.flatten(), np.ones(lengths(lists).sum())
    if weighted:
        written = pc.replace_substring_regex(terms, f"(?s)^.*{WEIGHT_SUFFIX}", r"\1")
        weights = pc.utf8_ltrim(written, "+").cast(pa.float64()).to_numpy(False)
        terms = pc.replace_substring_regex(terms, WEIGHT_SUFFIX, "")
    encoded, rows = terms.dictionary_encode(), np.repeat(np.arange(len(lists)), lengths(lists))
    matrix = sparse.csr_matrix((weights, (rows, encoded.indices.to_numpy())), (len(lists), len(encoded.dictionary)))
    shared = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1
    matrix = matrix[:, shared & pc.not_equal(encoded.dictionary, "").to_numpy(False)]
    norms = np.sqrt(np.asarray(matrix.power(2).sum(axis=1)).ravel())
    return sparse.diags(1 / np.where(norms > 0, norms, 1)) @ matrix


def _interpolated(values: np.ndarray) -> sparse.csr_matrix:
    """Each number is shared between the two quantiles around it, so that a linear map can follow any curve."""
    rows = np.flatnonzero(np.isfinite(values))
    knots = np.unique(np.quantile(values[rows], np.linspace(0, 1, _KNOTS))) if len(rows) else np.zeros(1)
    below, shares = np.divmod(np.interp(values[rows], knots, np.arange(len(knots))), 1)
    cells = np.tile(rows, 2), np.append(below, below + 1).astype(int)
    return sparse.csr_matrix((np.append(1 - shares, shares), cells), (len(values), len(knots) + 1))
