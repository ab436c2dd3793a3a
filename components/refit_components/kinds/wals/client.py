"""Calls a stored recommender on Arrow arrays, for the Evaluator and for `refit predict`.

Lists come back as tables with a line for each listed item: the number of its `query`, its `rank` from 1, the item
(`column`), its `score`, and whether the query was `known`. A *foreign* recommender, which another tool exported, needs
only the signatures `recommend` and `score`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_components.data.values.cells import as_text
from refit_components.features.ops import string_tensor
from refit_components.kinds.wals.export import id_inputs
from refit_components.kinds.wals.history import History, places
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.recommender.top_k import lists_at_once

_LIST_COLUMNS = ("query", "rank", "column", "score", "known")
_USERS_IN_A_FOREIGN_CALL = 256
_FOREIGN_SIGNATURES = {
    "recommend": "from the users' ids `row`, and perhaps the number `top`, to a row of items `column` for each",
    "score": "from the ids `row` and `column` to `score`",
}


def client_of(model: StoredModel) -> Client:
    """Returns the way to call this model."""
    return ForeignClient(model) if model.plan.foreign else Client(model)


@dataclass(frozen=True)
class Client:
    """Calls a recommender that Refit exported."""

    model: StoredModel
    remembers: ClassVar[bool] = True
    """Whether the model holds its users' histories."""

    @property
    def recommends(self) -> bool:
        """False for a model of another kind."""
        return "recommend_from_log" in self.model.module.signatures

    def check_query(self, query: str, has_options: bool) -> None:
        """Raises InputError for a request that the model cannot answer."""

    def recommendations(
        self,
        users: pa.Array,
        history: History | None,
        *,
        top: int,
        exclude_seen: bool,
        banned: pa.Array | None = None,
    ) -> Iterator[pa.Table]:
        """Yields the users' lists, a batch at a time.

        A `history`, with a row for each user, takes the place of what the model remembers as seen.
        """
        signature = self.model.module.signatures["recommend_from_log"]
        offsets = history.pairs.seen.indptr if history else np.zeros(len(users) + 1, int)
        never_recommend = string_tensor(users[:0] if banned is None else banned)
        for part in query_batches(self.model, len(users)):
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

    def pair_scores(self, users: pa.Array, items: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Returns each pair's score, and whether the model knows both of its sides."""
        names = id_inputs(*self.model.plan.table.feature_columns)
        outputs = self.model.module.signatures["score"](
            **dict(zip(names, map(string_tensor, (users, items)), strict=True))
        )
        return outputs["score"].numpy(), outputs["known"].numpy()


class ForeignClient(Client):
    """Calls a recommender that another tool exported."""

    remembers = False

    @property
    def recommends(self) -> bool:
        return True  # a call names the signature that it lacks

    def check_query(self, query: str, has_options: bool) -> None:
        if has_options or query not in _FOREIGN_SIGNATURES:
            raise InputError("Another tool's recommender answers only `recommend` and `score`, with no other option.")

    def recommendations(
        self,
        users: pa.Array,
        history: History | None,
        *,
        top: int,
        exclude_seen: bool,
        banned: pa.Array | None = None,
    ) -> Iterator[pa.Table]:
        """It cannot be told what to leave out, so it is asked for more items than `top`, and repeats are dropped."""
        seen = history if exclude_seen else None
        for start in range(0, len(users), _USERS_IN_A_FOREIGN_CALL):
            part = users[start : start + _USERS_IN_A_FOREIGN_CALL]
            own = seen.pairs.seen[start : start + len(part)] if seen else None
            more = int(np.diff(own.indptr).max()) if own is not None else 0
            outputs = self._call("recommend", {"row": part}, top + more)
            listed = outputs["column"]
            items = as_text(pa.array(listed.ravel(), pa.string() if listed.dtype == object else None))
            queries = np.repeat(np.arange(len(part)), listed.shape[1])
            # [users · listed]: true for an item's first place in its list.
            kept = np.zeros(len(items), bool)
            kept[np.unique(queries * len(items) + places(items, items.unique()), return_index=True)[1]] = True
            kept &= items.to_numpy(False) != ""
            if seen and own is not None:
                numbers = places(items, seen.items)
                kept &= (numbers < 0) | ~np.asarray(own[queries, np.maximum(numbers, 0)], bool).ravel()
            ranks = np.cumsum(kept.reshape(listed.shape), 1).ravel()
            lines = np.flatnonzero(kept & (ranks <= top))
            scores = outputs.get("score", np.full(listed.shape, np.nan)).ravel().astype(np.float32)
            columns = queries[lines] + start, ranks[lines], items.take(lines), scores[lines], np.ones(len(lines), bool)
            yield pa.table(list(columns), _LIST_COLUMNS)

    def pair_scores(self, users: pa.Array, items: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        return self._call("score", {"row": users, "column": items})["score"].ravel(), np.ones(len(users), bool)

    def _call(self, name: str, ids: dict[str, pa.Array], top: int = 0) -> dict[str, Any]:
        """Calls a signature on the `ids` of each side.

        Its inputs may be named `row` and `column`, or as the job's columns.
        """
        function = self.model.module.signatures.get(name)
        specs = dict(function.structured_input_signature[1]) if function is not None else {}
        inputs = {"top": tf.constant(top, specs["top"].dtype)} if "top" in specs else {}
        for side, values in ids.items():
            for key in specs.keys() & {side, getattr(self.model.config, side)}:
                texts = string_tensor(values)
                inputs[key] = texts if specs[key].dtype == tf.string else tf.strings.to_number(texts, specs[key].dtype)
        output = "column" if name == "recommend" else "score"
        if specs.keys() != inputs.keys() or len(inputs) < len(ids) or output not in function.structured_outputs:
            takes = f" It takes {', '.join(map(repr, sorted(specs)))}." if specs else ""
            raise InputError(f"The model has no signature `{name}` {_FOREIGN_SIGNATURES[name]}.{takes}")
        return {key: values.numpy() for key, values in function(**inputs).items()}


def item_ids(model: StoredModel) -> pa.Array:
    """Returns the ids of the items that a version knows, in the order of their numbers."""
    return pa.array(model.module.column_ids.numpy()[:-1], pa.string())


def query_batches(model: StoredModel, queries: int) -> Iterator[slice]:
    """Cuts the queries into batches small enough that their scores for the whole catalogue fit in memory."""
    step = lists_at_once(model.module.column_ids.shape[0])
    return (slice(start, min(start + step, queries)) for start in range(0, queries, step))


def as_lines(lists: dict[str, Any], part: slice) -> pa.Table:
    """Turns the lists that a signature gave for the batch `part` into a line for each filled place."""
    queries, ranks = np.nonzero(np.arange(lists["score"].shape[1]) < lists["count"].numpy()[:, None])
    items, scores = (lists[name].numpy()[queries, ranks] for name in ("column", "score"))
    known = lists["known"].numpy()[queries]
    return pa.table([queries + part.start, ranks + 1, pa.array(items, pa.string()), scores, known], _LIST_COLUMNS)
