"""Calls a stored recommender on Arrow arrays, for the Evaluator and for `refit predict`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_components.kinds.wals.history import History
from refit_components.slots.inputs import string_tensor
from refit_components.stored_model import StoredModel
from refit_models.wals.ranking import MAX_SCORES_AT_ONCE

_LINE = ("query", "rank", "column", "score", "known")


def calls(model: StoredModel, queries: int) -> Iterator[slice]:
    """Parts small enough that their scores for the whole catalogue fit in memory."""
    step = max(MAX_SCORES_AT_ONCE // model.module.column_ids.shape[0], 16)
    return (slice(start, min(start + step, queries)) for start in range(0, queries, step))


def as_lines(lists: dict[str, Any], part: slice) -> pa.Table:
    """A signature's lists, as a line for each filled place, with the number of the `query` that it answers."""
    queries, ranks = np.nonzero(np.arange(lists["score"].shape[1]) < lists["count"].numpy()[:, None])
    items, scores = (lists[name].numpy()[queries, ranks] for name in ("column", "score"))
    known = lists["known"].numpy()[queries]
    return pa.table([queries + part.start, ranks + 1, pa.array(items, pa.string()), scores, known], _LINE)


def recommendations(
    model: StoredModel,
    users: pa.Array,
    history: History | None,
    *,
    top: int,
    exclude_seen: bool,
    never_recommend: Sequence[str],
) -> Iterator[pa.Table]:
    """Lines for each user. A history, with a row for each, takes the place of what the model remembers as seen."""
    signature = model.module.signatures["recommend_from_log"]
    offsets = history.pairs.seen.indptr if history else np.zeros(len(users) + 1, int)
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
            never_recommend=tf.constant(never_recommend, tf.string),
            top=tf.constant(min(top, np.iinfo(np.int32).max), tf.int32),
        )
        yield as_lines(lists, part)
