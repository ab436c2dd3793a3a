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
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.compat import call_flat
from refit_components.data.values.cells import as_text
from refit_components.features.ops import string_tensor
from refit_components.kinds.wals.export import id_inputs
from refit_components.kinds.wals.history import History, places
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.recommender.tensor_ops import RequestLog
from refit_models.recommender.top_k import lists_at_once

_LIST_COLUMNS = ("query", "rank", "column", "score", "known")
_NO_LOG = RequestLog(*(np.zeros(0, spec.dtype.as_numpy_dtype) for spec in RequestLog.specs()))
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
        is_fresh: bool = False,
        banned: np.ndarray | None = None,
    ) -> Iterator[pa.Table]:
        """Yields the users' lists, a batch at a time.

        A `history` has a row for each user. If it `is_fresh` it adds to what the model remembers, and otherwise takes
        the place of that as what was seen. `banned` is bool, for each of `item_ids`.
        """
        signatures, options = self.model.module.signatures, self._banning(banned, top)
        signature = signatures["recommend_from_events" if self._takes_events else "recommend_from_log"]
        names = signature.structured_input_signature[1]
        log = RequestLog.of(history.lines, is_fresh, history.are_ratings) if history else _NO_LOG
        log = log._replace(totals=log.totals * np.nan) if history and history.is_typical else log
        flags = {
            "is_fresh": is_fresh,
            "exclude_log": exclude_seen,
            "exclude_seen": exclude_seen and (is_fresh or not history),
        }
        for part in query_batches(self.model, len(users)):
            own = log.of_lists(part)
            given = flags | {
                "log_offsets": np.searchsorted(own.lists, np.arange(part.stop - part.start + 1)),
                "log_total": own.totals,
                "log_weight": own.weights,
                "log_step": own.steps,
                "log_age": own.ages,
            }
            inputs = {name: tf.constant(value) for name, value in given.items() if name in names} | options
            items = history.items.take(own.columns) if history else users[:0]
            inputs |= {"row": string_tensor(users[part]), "log_column": string_tensor(items)}
            yield as_lines(call_flat(signature, inputs), part)

    def similar(self, items: pa.Array, top: int, banned: np.ndarray) -> Iterator[pa.Table]:
        """Yields the lists of items that are like these, a batch at a time."""
        signatures, name = self.model.module.signatures, id_inputs(*self.model.plan.table.feature_columns)[1]
        for part in query_batches(self.model, len(items)):
            asked = string_tensor(items[part])
            if self._takes_events:
                yield as_lines(
                    call_flat(signatures["similar_among"], {"column": asked, **self._banning(banned, top)}), part
                )
                continue
            lists = signatures["similar"](**{name: asked}, top=_int32(top + int(banned.sum())))
            lines = as_lines(lists, part)
            lines = lines.filter(pa.array(~banned[places(lines["column"], item_ids(self.model))]))
            queries = lines["query"].to_numpy()
            ranks = np.arange(len(lines)) - np.searchsorted(queries, queries) + 1
            yield lines.set_column(1, "rank", pa.array(ranks)).filter(pa.array(ranks <= top))

    @property
    def _takes_events(self) -> bool:
        """False for a version that was stored without the signatures that take order, and a mask of items."""
        return "recommend_from_events" in self.model.module.signatures

    def _banning(self, banned: np.ndarray | None, top: int) -> dict[str, tf.Tensor]:
        """The inputs that say how many items to list, and which not to."""
        if self._takes_events:
            return {"banned": tf.constant(np.zeros(0, bool) if banned is None else banned), "top": _int32(top)}
        never = pa.array([], pa.string()) if banned is None else pc.filter(item_ids(self.model), banned)
        return {"never_recommend": string_tensor(never), "top": _int32(top)}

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
        is_fresh: bool = False,
        banned: np.ndarray | None = None,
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


def _int32(number: int) -> tf.Tensor:
    return tf.constant(min(number, np.iinfo(np.int32).max), tf.int32)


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
