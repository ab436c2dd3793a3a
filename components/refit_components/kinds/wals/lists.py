"""Calls a stored recommender on Arrow arrays, for the Evaluator and for `refit predict`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_components.features.inputs import string_tensor
from refit_components.kinds.wals.export import id_inputs
from refit_components.kinds.wals.foreign import LINE, foreign_lists, foreign_scores
from refit_components.kinds.wals.history import History
from refit_components.stored_model import StoredModel
from refit_models.wals.ranking import lists_at_once


def item_ids(model: StoredModel) -> pa.Array:
    return pa.array(model.module.column_ids.numpy()[:-1], pa.string())


def pair_scores(model: StoredModel, users: pa.Array, items: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's score, and whether the model knows both of its sides."""
    if model.plan.foreign:
        return foreign_scores(model, users, items), np.ones(len(users), bool)
    names = id_inputs(*model.plan.table.feature_columns)
    outputs = model.module.signatures["score"](**dict(zip(names, map(string_tensor, (users, items)), strict=True)))
    return outputs["score"].numpy(), outputs["known"].numpy()


def calls(model: StoredModel, queries: int) -> Iterator[slice]:
    """Parts small enough that their scores for the whole catalogue fit in memory."""
    step = lists_at_once(model.module.column_ids.shape[0])
    return (slice(start, min(start + step, queries)) for start in range(0, queries, step))


def as_lines(lists: dict[str, Any], part: slice) -> pa.Table:
    """A signature's lists, as a line for each filled place, with the number of the `query` that it answers."""
    queries, ranks = np.nonzero(np.arange(lists["score"].shape[1]) < lists["count"].numpy()[:, None])
    items, scores = (lists[name].numpy()[queries, ranks] for name in ("column", "score"))
    known = lists["known"].numpy()[queries]
    return pa.table([queries + part.start, ranks + 1, pa.array(items, pa.string()), scores, known], LINE)


def recommendations(
    model: StoredModel,
    users: pa.Array,
    history: History | None,
    *,
    top: int,
    exclude_seen: bool,
    banned: pa.Array | None = None,
) -> Iterator[pa.Table]:
    """Lines for each user. A history, with a row for each, takes the place of what the model remembers as seen."""
    if model.plan.foreign:
        yield from foreign_lists(model, users, history if exclude_seen else None, top)
        return
    signature = model.module.signatures["recommend_from_log"]
    offsets = history.pairs.seen.indptr if history else np.zeros(len(users) + 1, int)
    never_recommend = string_tensor(users[:0] if banned is None else banned)
    for part in calls(model, len(users)):
        own = slice(offsets[part.start], offsets[part.stop])
        lists = signature(
            row=string_tensor(users[part]),
            log_offsets=tf.constant(offsets[part.start : part.stop + 1] - own.start, tf.int64),
            log_column=string_tensor(history.items.take(history.pairs.columns[own]) if history else users[:0]),
            log_total=tf.constant(history.pairs.totals[own] if history else [], tf.float32),
            log_weight=tf.constant(history.pairs.weights[own] if history else [], tf.float32),
            exclude_log=tf.constant(exclude_seen),
            exclude_seen=tf.constant(exclude_seen and not history),
            never_recommend=never_recommend,
            top=tf.constant(min(top, np.iinfo(np.int32).max), tf.int32),
        )
        yield as_lines(lists, part)
