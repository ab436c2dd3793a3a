"""The recommender's part in the checks of new data: how well each row's item suits its user, or its rating the pair."""

from __future__ import annotations

import dataclasses

import numpy as np
import pyarrow as pa

from refit_components.data.examples import typed
from refit_components.kinds.wals.client import client_of
from refit_components.kinds.wals.config import WalsConfig
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import Matching
from refit_models.core.errors import InputError
from refit_models.wals.factors import load_factors


def matching(model: StoredModel, rows: pa.Table) -> Matching:
    """Scores rows by a stored recommender.

    The label is the rating if the model predicts those, and otherwise the item.
    """
    config = model.config
    assert isinstance(config, WalsConfig)
    names = config.line_columns if config.explicit else [config.row, config.column]
    if lacking := set(names).difference(rows.column_names):
        raise InputError(f"it needs the column {min(lacking)!r}")
    lines = typed(rows, [model.plan.table[name] for name in names]).drop_null()
    if not len(lines):
        raise InputError(f"no row has {' and '.join(map(repr, names))}")
    users, items, *ratings = (cells.combine_chunks() for cells in lines.columns)
    # Known is who has factors. The vocabulary also has the ids of `eval`, among which are all the sessions to come.
    sides = zip(load_factors(model.path), (users, items), strict=True)
    vectors = [factors.lookup(ids.to_pylist()).astype(np.float64) for factors, ids in sides]
    if ratings:
        found = Matching.of_quantities(ratings[0].to_numpy(), client_of(model).pair_scores(users, items)[0])
    else:
        found = _of_items(items, *vectors)
    known = {name: float(side.any(axis=1).mean()) for name, side in zip(names, vectors, strict=False)}
    return dataclasses.replace(found, known=known)


def _of_items(items: pa.Array, *vectors: np.ndarray) -> Matching:
    """Scores users against items by their factors. A pair with a user or an item that has none has no score.

    A second stage has learnt nothing of pairs that it would not retrieve, as most swapped ones are. It may also come
    and go from night to night, which would move the usual agreement.
    """
    user_vectors, item_vectors = (np.where(side.any(axis=1, keepdims=True), side, np.nan) for side in vectors)
    return Matching(items.to_numpy(False), lambda others: np.einsum("ij,ij->i", user_vectors, item_vectors[others]))
