"""Judges recommenders by their top ten from the whole catalogue, given today's training history."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import RECENCY, Column, TableSpec
from refit_components.evaluation.kind_evaluator import Findings, KindEvaluator, ScoreFn, Scores
from refit_components.figures import ReportFigure
from refit_components.kinds.wals.config import TOP, WalsConfig
from refit_components.kinds.wals.history import History, places
from refit_components.kinds.wals.lists import recommendations
from refit_components.stored_model import StoredModel
from refit_models.errors import InputError
from refit_models.metrics.resampling import Metric, Totals, ratio
from refit_models.wals.interactions import Interactions
from refit_models.wals.ranking import NO_ITEM, find_hits, most_popular, user_metrics

_SAMPLE_USERS, _SAMPLE_ITEMS = 8, 5
_RECENCY = Column(name=RECENCY, type="number")


@dataclass(frozen=True)
class _Users:
    """The users of a batch who like something in `eval` that they could be recommended."""

    past: History
    rows: np.ndarray
    items: pa.Array
    """The catalogue, and then the items that only `eval` has."""
    relevant: sparse.csr_matrix


class RankingEvaluator(KindEvaluator[WalsConfig]):
    def __init__(self, config: WalsConfig, examples: ExampleSet, spec: TableSpec, candidate: StoredModel) -> None:
        super().__init__(config, examples, spec, candidate)
        self.unit = config.row
        weights = next(self._training([_RECENCY]))[RECENCY]
        self._weighted, self._by_time = weights.null_count < len(weights), spec.split.by == "time"
        self.baseline_name = "recent popularity" if self._weighted or self._by_time else "popularity"

    def metrics(self) -> list[Metric]:
        *means, coverage = self.config.metrics()
        return [
            *(Metric(name, True, functools.partial(ratio, name, "users")) for name in means),
            Metric(coverage, True, _coverage, resampled=False),
        ]

    def scorer(self, model: StoredModel) -> ScoreFn:
        if "recommend_from_log" not in model.module.signatures:
            raise InputError("it is not a wals recommender")

        def score(table: pa.Table) -> Scores:
            users, config = self._users(table), self.config
            # Today's ban is the candidate's own doing: an older version is judged as it serves.
            lines = pa.concat_tables(
                recommendations(
                    model, users.past.users, users.past, top=TOP, exclude_seen=config.exclude_seen, never_recommend=()
                )
            )
            ranked = np.full((len(users.rows), TOP), NO_ITEM)
            ranked[lines["query"].to_numpy(), lines["rank"].to_numpy() - 1] = places(lines["column"], users.items)
            return self._scores(users, ranked)

        return score

    def baseline(self) -> ScoreFn:
        popularity = self._history.pairs.popularity(self._latest())

        def score(table: pa.Table) -> Scores:
            users = self._users(table)
            left_out = users.past.pairs.seen * self.config.exclude_seen
            return self._scores(users, most_popular(popularity, left_out, self._banned(self._history.items), TOP))

        return score

    def findings(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Findings:
        users, cold = (int(totals["candidate"][name][0, 0]) for name in ("users", "cold"))
        warning = (
            f"{cold:,} of the {users:,} users in eval have no history in the training rows, and get the popular items. "
            f"Check that {self.config.row} is written alike in all files."
        )
        return Findings(
            facts={"users": users, "cold_users": cold},
            figures=(_samples(next(outputs())),),
            warnings=(warning,) if cold > users / 2 else (),
        )

    def _training(self, columns: list[Column]) -> Iterator[pa.Table]:
        return itertools.chain.from_iterable(self.examples.tables(split, columns) for split in ("train", "validation"))

    @functools.cached_property
    def _history(self) -> History:
        return History.of(pa.concat_tables(self._training([*self.columns(), _RECENCY])), self.config)

    def _latest(self) -> Interactions | None:
        """In a time split, the stretch before `eval`; unless recency weights say what is recent."""
        if self._weighted or not self._by_time or not (tables := [*self.examples.tables("validation", self.columns())]):
            return None
        latest, items = History.of(pa.concat_tables(tables), self.config), self._history.items
        columns = places(latest.items, items)[latest.pairs.columns]
        return Interactions.merge((len(latest.users), len(items)), latest.pairs.rows, columns, latest.pairs.totals)

    def _banned(self, items: pa.Array) -> np.ndarray:
        return places(items, pa.array(self.config.never_recommend, pa.string())) >= 0

    def _users(self, table: pa.Table) -> _Users:
        config, catalogue = self.config, self._history.items
        held = History.of(table.select(list(config.roles().named)), config)
        items = pa.concat_arrays([catalogue, held.items.filter(pa.array(places(held.items, catalogue) < 0))])
        liked = (held.pairs.totals > 0) & ~self._banned(held.items)[held.pairs.columns]
        cells = held.pairs.rows[liked], places(held.items, items)[held.pairs.columns[liked]]
        relevant = sparse.csr_matrix((np.ones(liked.sum(), bool), cells), (len(held.users), len(items)))
        if config.exclude_seen:
            seen = self._history.of_users(held.users).pairs.seen
            relevant = relevant > sparse.csr_matrix((seen.data, seen.indices, seen.indptr), relevant.shape)
        judged = np.flatnonzero(np.diff(relevant.indptr))
        if not len(judged):
            raise InputError(
                f"No {config.row} in eval likes a {config.column} that could be recommended: each pair is a dislike, "
                "banned, or in the training rows too. Give other eval data, or set model.exclude_seen to false."
            )
        return _Users(self._history.of_users(held.users.take(judged)), held.first_rows[judged], items, relevant[judged])

    def _scores(self, users: _Users, ranked: np.ndarray) -> Scores:
        hits, count, catalogue = find_hits(ranked, users.relevant), len(ranked), len(self._history.items)
        filled = ranked != NO_ITEM
        shown = filled & (ranked < catalogue)
        sums = {f"{name}_at_{TOP}": v for name, v in user_metrics(hits, np.diff(users.relevant.indptr)).items()} | {
            "users": np.ones(count),
            "cold": np.diff(users.past.pairs.liked.indptr) == 0,
            "catalogue": np.full(count, catalogue),
            "shown": sparse.csr_matrix((np.ones(shown.sum()), (shown.nonzero()[0], ranked[shown])), (count, catalogue)),
        }
        offsets = np.append(0, np.cumsum(filled.sum(axis=1)))
        outputs = {
            "row": users.past.users,
            "history": np.diff(users.past.pairs.seen.indptr),
            "columns": pa.ListArray.from_arrays(offsets, users.items.take(ranked[filled])),
            "hits": pa.ListArray.from_arrays(offsets, hits[filled]),
        }
        return Scores(sums, users.rows, pa.table(outputs))


def _coverage(totals: Totals) -> np.ndarray:
    """The share of the catalogue that is in somebody's list."""
    return np.count_nonzero(totals.bins("shown")[0], axis=1) / ratio("catalogue", "users", totals)


def _samples(outputs: pa.Table) -> ReportFigure:
    """Users from the shortest history to the longest, whatever their scores."""
    order = np.argsort(outputs["candidate.history"].to_numpy(), kind="stable")
    sample = outputs.take(order[np.unique(np.linspace(0, len(order) - 1, _SAMPLE_USERS).astype(int))]).to_pydict()
    columns = {"User": sample["candidate.row"], "Items in training": sample["candidate.history"]}
    for model in ("candidate", "champion"):
        if f"{model}.columns" in sample:
            columns[model.title()] = [
                ", ".join(f"{item} ✓" if hit else item for item, hit in zip(items[:_SAMPLE_ITEMS], hits, strict=False))
                for items, hits in zip(sample[f"{model}.columns"], sample[f"{model}.hits"], strict=True)
            ]
    caption = f"The first {_SAMPLE_ITEMS} of each list. A tick marks an item that the user likes in eval."
    return ReportFigure(title="Sample recommendations", form="table", columns=columns, caption=caption)
