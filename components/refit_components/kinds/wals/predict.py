"""Answers `refit predict` for a recommender."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.export import id_inputs
from refit_components.kinds.wals.history import History
from refit_components.kinds.wals.lists import as_lines, calls, recommendations
from refit_components.predict.request import InputRows, PredictRequest
from refit_components.runtime import progress
from refit_components.slots.inputs import string_tensor
from refit_models.errors import InputError

Answers = Iterator[tuple[pa.Table, int]]
"""Output, and how many of its queries the model knew nothing about."""


def predict_tables(request: PredictRequest) -> Iterator[pa.Table]:
    if request.explain:
        raise InputError("--explain: a model of the kind wals cannot explain its predictions.")
    queries, unknown = _Queries(request), 0
    ask, fallback = queries.by_name()
    for table, count in ask():
        unknown += count
        yield table
    if unknown:
        progress.warn(f"The model knows nothing about {unknown:,} of the queries in {request.place}: {fallback}.")


class _Queries:
    def __init__(self, request: PredictRequest) -> None:
        assert isinstance(request.config, WalsConfig)
        self._request, self._config, self._model = request, request.config, request.model
        trained = request.model.config
        assert isinstance(trained, WalsConfig)
        self._trained, self._table = trained, request.model.plan.table
        self._user, self._item = self._table[trained.row], self._table[trained.column]

    def by_name(self) -> tuple[Callable[[], Answers], str]:
        """The job's query, and what becomes of an unknown id in it."""
        popular = "they get the popular items"
        return {
            "recommend": (self._recommend, popular),
            "similar": (self._similar, popular),
            "history": (self._history, popular),
            "score": (self._score, "an unknown item scores 0, and for an unknown user an item scores its popularity"),
        }[self._config.query]

    def _recommend(self) -> Answers:
        for rows in self._request.rows():
            users = _ids(rows, self._user)
            for lines in self._recommendations(users, None):
                yield _listed(rows, users, lines)

    def _history(self) -> Answers:
        """Each user of the input is new, and has just the input's lines. So the whole file is read first."""
        parts = list(self._request.rows())
        rows = InputRows(*(pa.concat_tables(getattr(part, name) for part in parts) for name in ("values", "kept")))
        if skipped := len(rows.values) - len(rows.values.select([0, 1]).drop_null()):
            progress.warn(f"{skipped:,} rows of {self._request.file.path} lack a user or an item, and are left out.")
        history = History.of(rows.values, self._trained)
        if not len(history.pairs):
            raise InputError(f"No row of {self._request.file.path} has both {self._user.name} and {self._item.name}.")
        if rows.kept.num_columns:
            rows = dataclasses.replace(rows, kept=rows.kept.take(history.first_rows))
        for lines in self._recommendations(pa.nulls(len(history.users), pa.string()), history):
            yield _listed(rows, history.users, lines)

    def _similar(self) -> Answers:
        name, top, banned = id_inputs(self._user, self._item)[1], self._request.top, self._config.never_recommend
        asked = tf.constant(min(top + len(banned), np.iinfo(np.int32).max), tf.int32)
        for rows in self._request.rows():
            items = _ids(rows, self._item)
            for part in calls(self._model, len(items)):
                lists = self._model.module.signatures["similar"](**{name: string_tensor(items[part])}, top=asked)
                lines = as_lines(lists, part)
                lines = lines.filter(pc.invert(pc.is_in(lines["column"], pa.array(banned, pa.string()))))
                queries = lines["query"].to_numpy()
                ranks = np.arange(len(lines)) - np.searchsorted(queries, queries) + 1
                yield _listed(rows, items, lines.set_column(1, "rank", pa.array(ranks)).filter(pa.array(ranks <= top)))

    def _score(self) -> Answers:
        for rows in self._request.rows():
            users, items = _ids(rows, self._user), _ids(rows, self._item)
            inputs = zip(id_inputs(self._user, self._item), map(string_tensor, (users, items)), strict=True)
            scores = self._model.module.signatures["score"](**dict(inputs))
            table = pa.table({"row": users, "column": items, "score": scores["score"].numpy()})
            yield rows.answered(table), int(np.sum(~scores["known"].numpy()))

    def _recommendations(self, users: pa.Array, history: History | None) -> Iterator[pa.Table]:
        config = self._config
        return recommendations(
            self._model,
            users,
            history,
            top=self._request.top,
            exclude_seen=config.exclude_seen,
            never_recommend=config.never_recommend,
        )


def _ids(rows: InputRows, column: Column) -> pa.Array:
    return rows.values[column.name].combine_chunks()


def _listed(rows: InputRows, ids: pa.Array, lines: pa.Table) -> tuple[pa.Table, int]:
    queries = lines["query"].to_numpy()
    table = lines.select(["rank", "column", "score"]).add_column(0, "row", ids.take(queries))
    return rows.answered(table, queries), len(np.unique(queries[~lines["known"].to_numpy()]))
