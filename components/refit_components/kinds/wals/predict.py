"""The answers of `refit predict` for a recommender, with one method for each value of `--query`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from scipy import sparse

from refit_components.data.spec import Column
from refit_components.kinds.wals.client import client_of
from refit_components.kinds.wals.config import HISTORY, WalsConfig
from refit_components.kinds.wals.filters import filters_of
from refit_components.kinds.wals.history import History, places
from refit_components.predict.request import InputRows, PredictRequest
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.recommender.factorization import nearest_own_items, project_items
from refit_models.recommender.top_k import NO_ITEM, top_columns
from refit_models.wals.factors import load_factors

Answers = Iterator[tuple[pa.Table, int]]
"""Output, and how many of its queries the model knew nothing about."""
_AUDIENCE = ("column", "rank", "row", "score")


def predict_tables(request: PredictRequest) -> Iterator[pa.Table]:
    """Yields the output of a request, and at its end warns of the queries that the model knew nothing about."""
    queries, unknown = _Queries(request), 0
    ask, fallback = queries.by_name()
    for table, count in ask():
        unknown += count
        yield table
    if unknown:
        progress.warn(f"The model knows nothing about {unknown:,} of the queries in {request.place}: {fallback}.")


class _Queries:
    """The queries that one request could make of a stored recommender."""

    def __init__(self, request: PredictRequest) -> None:
        assert isinstance(request.config, WalsConfig)
        self._request, self._config, self._model = request, request.config, request.model
        trained = request.model.config
        assert isinstance(trained, WalsConfig)
        self._trained, self._table = trained, request.model.plan.table
        self._user, self._item = self._table[trained.row], self._table[trained.column]
        # Whether the request changes nothing but the query.
        plain = self._config.model_copy(update={"query": trained.query}) == trained
        client_of(request.model).check_query(self._config.query, not plain or request.explain or bool(request.filters))
        if request.filters and self._config.query in ("score", "audience"):
            raise InputError(
                f"`{min(request.filters)}`: the query `{self._config.query}` lists no items; leave it out."
            )
        if request.explain and self._config.query not in ("recommend", "history"):
            raise InputError(f"--explain: the query `{self._config.query}` lists no items for a user; leave it out.")

    def by_name(self) -> tuple[Callable[[], Answers], str]:
        """Returns the method of the job's query, and the words for what becomes of an unknown id in it."""
        popular = "they get the popular items"
        unscored = "an unknown item scores 0, and for an unknown user an item scores its popularity"
        return {
            "recommend": (self._recommend, popular),
            "similar": (self._similar, popular),
            "history": (self._history, popular),
            "score": (self._score, "they get mean ratings" if self._trained.explicit else unscored),
            "audience": (self._audience, "none of their users is known, so they get no list"),
        }[self._config.query]

    def _recommend(self) -> Answers:
        for rows in self._request.rows():
            users = _ids(rows, self._user)
            lists = rows.values[HISTORY].combine_chunks() if self._user.name != HISTORY else pa.nulls(0)
            history = History.of_lists(users, lists, self._trained) if lists.null_count < len(lists) else None
            if history and self._model.plan.foreign:
                raise InputError("Another tool's recommender takes no history.")
            for lines in self._recommendations(users, history):
                yield _listed(rows, users, lines)

    def _history(self) -> Answers:
        """Lists items for each user of the input, who is taken as new and has just the input's lines."""
        rows, history = self._whole_input(self._user)
        for lines in self._recommendations(pa.nulls(len(history.users), pa.string()), history):
            yield _listed(rows, history.users, lines)

    def _audience(self) -> Answers:
        """Lists users for each item of the input, which is taken as new and has just the input's lines."""
        users, items = load_factors(self._model.path)
        if not items.notes:
            raise InputError("--query audience: this version is too old to project items. Train a new one.")
        rows, history = self._whole_input(self._item)
        user_ids, module = pa.array(users.ids, pa.string()), self._model.module
        pairs = history.of_users(user_ids).pairs
        means = module.row_biases.numpy()[:-1] + module.item_means.numpy()[-1] if self._trained.explicit else None
        vectors, biases = project_items(users, items, pairs, means)
        offsets = np.zeros(len(user_ids), np.float32) if means is None else means
        left_out, top = pairs.seen.T.tocsr() * self._config.exclude_seen, min(self._request.top, len(user_ids))
        best = top_columns(lambda part: vectors[part] @ users.vectors.T + offsets, left_out, ~users.vectors.any(1), top)
        known = vectors.any(axis=1)
        queries, ranks = np.nonzero((best != NO_ITEM) & known[:, None])
        listed = best[queries, ranks]
        scores = np.einsum("ij,ij->i", vectors[queries], users.vectors[listed]) + offsets[listed] + biases[queries]
        table = pa.table([history.items.take(queries), ranks + 1, user_ids.take(listed), scores], _AUDIENCE)
        yield rows.answered(table, queries), int(np.sum(~known))

    def _similar(self) -> Answers:
        for rows in self._request.rows():
            items = _ids(rows, self._item)
            for lines in client_of(self._model).similar(items, self._request.top, self._banned()):
                yield _listed(rows, items, lines)

    def _score(self) -> Answers:
        for rows in self._request.rows():
            users, items = _ids(rows, self._user), _ids(rows, self._item)
            scores, known = client_of(self._model).pair_scores(users, items)
            yield rows.answered(pa.table({"row": users, "column": items, "score": scores})), int(np.sum(~known))

    def _whole_input(self, subject: Column) -> tuple[InputRows, History]:
        """Reads the input as one history.

        The kept columns get a row for each distinct `subject`, from its first line.
        """
        parts, path = list(self._request.rows()), self._request.file.path
        rows = InputRows(*(pa.concat_tables(getattr(part, name) for part in parts) for name in ("values", "kept")))
        complete = np.flatnonzero(pc.and_(*(_ids(rows, side).is_valid() for side in (self._user, self._item))))
        if skipped := len(rows.values) - len(complete):
            progress.warn(f"{skipped:,} rows of {path} lack a user or an item, and are left out.")
        if not len(complete):
            raise InputError(f"No row of {path} has both {self._user.name} and {self._item.name}.")
        time = self._table.split.time
        is_timed = time in rows.values.column_names and rows.values[time].null_count < len(rows.values)
        history = History.of(rows.values, self._trained, time if is_timed else None).in_order()
        if rows.kept.num_columns:
            numbers = history.lines.rows if subject is self._user else history.lines.columns
            rows = dataclasses.replace(rows, kept=rows.kept.take(complete[np.unique(numbers, return_index=True)[1]]))
        return rows, history

    def _recommendations(self, users: pa.Array, history: History | None) -> Iterator[pa.Table]:
        model, top, exclude_seen = self._model, self._request.top, self._config.exclude_seen
        banned = None if model.plan.foreign else self._banned()
        tables = client_of(model).recommendations(
            users, history, top=top, exclude_seen=exclude_seen, is_fresh=True, banned=banned
        )
        return _explained(tables, model, users, history) if self._request.explain else tables

    def _banned(self) -> np.ndarray:
        return filters_of(self._model).banned(self._config, self._request.filters)


def call_signature(
    model: StoredModel, config: WalsConfig, function: Any, inputs: dict[str, tf.Tensor]
) -> dict[str, np.ndarray]:
    """Calls a signature, and takes the banned items out of its lists. One that has `top` is asked for more."""
    banned = []
    if "column" in function.structured_outputs and not model.plan.foreign:
        banned = pc.filter(filters_of(model).items, filters_of(model).banned(config, {}))
    more = {"top": inputs["top"] + len(banned)} if "top" in inputs else {}
    outputs = {name: tensor.numpy() for name, tensor in function(**inputs | more).items()}
    if not len(banned):
        return outputs
    listed = outputs["column"]  # [lists, places]
    is_banned = pc.is_in(pa.array(listed.ravel(), pa.string()), banned).to_numpy(False).reshape(listed.shape)
    is_kept = ~is_banned & (listed != b"")
    order = np.argsort(~is_kept, axis=1, kind="stable")[:, : int(inputs["top"]) if more else None]
    filled = np.take_along_axis(is_kept, order, 1)
    for name, gap in (("column", b""), ("score", 0)):
        outputs[name] = np.where(filled, np.take_along_axis(outputs[name], order, 1), gap)
    return outputs | ({"count": filled.sum(1)} if "count" in outputs else {})


def _explained(
    tables: Iterator[pa.Table], model: StoredModel, users: pa.Array, history: History | None
) -> Iterator[pa.Table]:
    """Adds the column `because` to lists. It names one of the user's items, or is empty."""
    remembered, factors = _explanation_inputs(model)
    items = remembered.items
    numbers = places(users, remembered.users)
    liked = remembered.pairs.liked[np.maximum(numbers, 0)].multiply((numbers >= 0)[:, None]).tocsr()  # [users, items]
    if history:
        pairs = history.pairs
        columns = places(history.items, items)[pairs.columns]
        kept = (columns >= 0) & pairs.is_liked()
        liked += sparse.csr_matrix((kept[kept], (pairs.rows[kept], columns[kept])), liked.shape)
    liked.eliminate_zeros()
    for lines in tables:
        reasons = nearest_own_items(factors, liked, lines["query"].to_numpy(), places(lines["column"], items))
        yield lines.append_column("because", items.take(pa.array(reasons, mask=reasons == NO_ITEM)))


@functools.lru_cache(maxsize=1)
def _explanation_inputs(model: StoredModel) -> tuple[History, np.ndarray]:
    """Returns the pairs that a version has seen and its items' factors. They are cached for a server's next request."""
    return History.remembered_by(model), model.module.column_factors.numpy()


def _ids(rows: InputRows, column: Column) -> pa.Array:
    return rows.values[column.name].combine_chunks()


def _listed(rows: InputRows, ids: pa.Array, lines: pa.Table) -> tuple[pa.Table, int]:
    """Turns lists into output rows, under the `ids` that they answer, and counts the unknown queries among them."""
    queries = lines["query"].to_numpy()
    table = lines.drop(["query", "known"]).add_column(0, "row", ids.take(queries))
    return rows.answered(table, queries), len(np.unique(queries[~lines["known"].to_numpy()]))
