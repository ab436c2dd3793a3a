"""The evaluation of recommenders: of lists by their ranking metrics, and of predicted ratings by their errors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from refit_components.data.examples import ExampleSet
from refit_components.data.hashes import hash_text
from refit_components.data.spec import RECENCY, Column, TableSpec
from refit_components.evaluation.kind_evaluator import Details, KindEvaluator, ScoreFn, Scores
from refit_components.figures import ReportFigure
from refit_components.kinds.wals.client import client_of, item_ids
from refit_components.kinds.wals.config import TOP, WalsConfig
from refit_components.kinds.wals.history import History, places
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.metrics import supervised
from refit_models.metrics.resampling import Metric, Totals, ratio
from refit_models.recommender.baselines import Baseline, best_baseline, line_counts
from refit_models.recommender.factorization import Biases
from refit_models.recommender.interactions import Lines
from refit_models.recommender.top_k import NO_ITEM, banned_mask, find_hits, relevant_items, user_metrics

MAX_USERS = 20_000
"""Of more users in `eval`, about this many are judged, by a hash of their ids."""
_MAX_SCORES, _FEWEST_USERS = 2_000_000_000, 2000  # a list costs as many scores as there are items
_SAMPLE_USERS, _SAMPLE_ITEMS = 8, 5
_RECENCY = Column(name=RECENCY, type="number")


def evaluator_for(config: WalsConfig, *arguments: Any) -> KindEvaluator[WalsConfig]:
    """Returns the evaluator that suits the job. `arguments` are the other ones of a `KindEvaluator`."""
    return (RatingsEvaluator if config.explicit else RankingEvaluator)(config.inlined(), *arguments)


@dataclass(frozen=True)
class _EvalUsers:
    """The users of a batch who like something in `eval` that they could be recommended."""

    past: History
    """Their training rows, or for one who has none, the start of their visit in `eval`."""
    starts: History
    """Just the latter."""
    rows: np.ndarray
    items: pa.Array
    """The catalogue, and then the items that only `eval` has."""
    relevant: sparse.csr_matrix


class RankingEvaluator(KindEvaluator[WalsConfig]):
    """Judges a recommender by each user's top ten from the whole catalogue, given today's training history.

    Without training rows, a model is judged as it serves, and the candidate's memory stands in for the history.
    """

    def __init__(self, config: WalsConfig, examples: ExampleSet, spec: TableSpec, candidate: StoredModel) -> None:
        super().__init__(config, examples, spec, candidate)
        self.unit = config.row
        self._as_served = not (examples.files("train") or examples.files("validation"))
        if self._as_served and not client_of(candidate).remembers:
            raise InputError("Another tool's recommender is judged only beside a `train` split, its users' histories.")
        # A split by pair puts no repeat into eval, so there a user's own items could only take places from hits.
        by_pair = spec.split.by == "hash" and {config.row, config.column}.issuperset(spec.split.key)
        self._exclude_seen = config.exclude_seen or (by_pair and not self._as_served)
        self._judged_share = self._share_to_judge()
        self._baseline = Baseline(most_bought=not self._exclude_seen) if self._as_served else self._best_baseline()
        is_recent = self._baseline.half_life_days or self._baseline.weighted
        self.baseline_name = "recent popularity" if is_recent else "popularity"
        if self._baseline.most_bought:
            self.baseline_name = f"each {config.row}'s most bought"

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the history out of a pickle. It is large, and a worker can read it for itself."""
        return {name: value for name, value in vars(self).items() if name != "_training"}

    def columns(self) -> list[Column]:
        time = self.spec.split.time
        return [*super().columns(), *([self.spec[time]] if time and time in self.spec else [])]

    def metrics(self) -> list[Metric]:
        *means, coverage = self.config.metrics()
        return [
            *(Metric(name, True, functools.partial(ratio, name, "users")) for name in means),
            Metric(coverage, True, _coverage, resampled=False),
        ]

    def scorer(self, model: StoredModel) -> ScoreFn:
        if not client_of(model).recommends:
            raise InputError("it is not a wals recommender")

        def score(table: pa.Table) -> Scores:
            users = self._users(table)
            history, client = users.starts if self._as_served else users.past, client_of(model)
            # Today's ban is the candidate's own doing: an older version is judged as it serves.
            lines = pa.concat_tables(
                client.recommendations(
                    history.users, history, top=TOP, exclude_seen=self._exclude_seen, is_fresh=self._as_served
                )
            )
            ranked = np.full((len(users.rows), TOP), NO_ITEM)
            ranked[lines["query"].to_numpy(), lines["rank"].to_numpy() - 1] = places(lines["column"], users.items)
            return self._scores(users, ranked)

        return score

    def baseline(self) -> ScoreFn:
        history, banned = self._history, self._banned(self._history.items)
        if self._as_served:
            popularity = self.candidate.module.popularity.numpy()[: len(history.items)]
        else:
            popularity = self._baseline.popularity(history.lines.pairs(dated=True))

        def score(table: pa.Table) -> Scores:
            users = self._users(table)
            counts, left_out = line_counts(users.past.lines), users.past.pairs.seen * self._exclude_seen
            return self._scores(users, self._baseline.lists(popularity, counts, left_out, banned, TOP))

        return score

    def details(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Details:
        users, cold, sessions = (int(totals["candidate"][name][0, 0]) for name in ("users", "cold", "sessions"))
        warning = (
            f"{cold:,} of the {users:,} users in eval have no history in the training rows, and get the popular items. "
            f"Check that {self.config.row} is written alike in all files."
        )
        return Details(
            facts={"users": users, "cold_users": cold} | ({"sessions": sessions} if sessions else {}),
            figures=(_samples(next(outputs())),),
            warnings=(warning,) if cold > users / 2 and not sessions else (),
        )

    @functools.cached_property
    def _training(self) -> tuple[History, int]:
        """The lines of train and then those of validation, and the number of the first."""
        if self._as_served:
            return History.remembered_by(self.candidate), 0
        time, config = self.spec.split.time, self.config
        columns = [*self.columns(), _RECENCY]
        train, validation = ([*self.examples.tables(split, columns)] for split in ("train", "validation"))
        complete = sum(len(table.select([config.row, config.column]).drop_null()) for table in train)
        return History.of(pa.concat_tables(train + validation), config, time), complete

    @property
    def _history(self) -> History:
        return self._training[0]

    def _best_baseline(self) -> Baseline:
        history, train_lines = self._training
        in_train = np.arange(len(history.lines)) < train_lines
        parts = history.lines.take(in_train), history.lines.take(~in_train)
        return best_baseline(*parts, self._exclude_seen, self._banned(history.items), TOP)

    def _share_to_judge(self) -> float:
        """Returns the share of the users in `eval` that get a list. Above 1, all do."""
        tables = self.examples.tables("eval", [self.spec[self.config.row]])
        users = pa.chunked_array([table.column(0).unique() for table in tables], pa.string())
        most = min(max(_MAX_SCORES // max(len(self._history.items), 1), _FEWEST_USERS), MAX_USERS)
        return most / max(len(users.unique()), 1)

    def _banned(self, items: pa.Array) -> np.ndarray:
        return banned_mask(items.to_numpy(False), self.config)

    def _users(self, table: pa.Table) -> _EvalUsers:
        """Finds the users of a batch of `eval` rows who can be judged, with their histories and relevant items."""
        config, catalogue = self.config, self._history.items
        users = table[config.row].combine_chunks()
        sampled = table.select([column.name for column in self.columns()])
        sampled = sampled.filter(pa.array(hash_text(users) / 2.0**64 <= self._judged_share))
        held = History.of(sampled, config, self.spec.split.time)
        # An item that only `eval` has stays relevant, and so counts as a miss.
        items = pa.concat_arrays([catalogue, held.items.filter(pa.array(places(held.items, catalogue) < 0))])
        shape, past = (len(held.users), len(items)), self._history.of_users(held.users)
        lines = replace(held.lines, shape=shape, columns=places(held.items, items)[held.lines.columns])
        begun, rest = lines.split_sessions(np.diff(past.pairs.liked.indptr) > 0)
        starts = replace(past, lines=replace(begun.take(begun.columns < len(catalogue)), shape=past.lines.shape))
        past, liked = replace(past, lines=Lines.concatenate([past.lines, starts.lines])), rest.pairs().liked
        seen = past.pairs.seen * self._exclude_seen
        relevant = relevant_items(
            liked, sparse.csr_matrix((seen.data, seen.indices, seen.indptr), shape), self._banned(items)
        )
        judged = np.flatnonzero(np.diff(relevant.indptr))
        if not len(judged):
            raise InputError(
                f"No {config.row} in eval likes a {config.column} that could be recommended: each pair is a dislike, "
                "banned, or in the training rows too. Give other eval data, or set model.exclude_seen to false."
            )
        names = held.users.take(judged)
        return _EvalUsers(past.of_users(names), starts.of_users(names), places(names, users), items, relevant[judged])

    def _scores(self, users: _EvalUsers, ranked: np.ndarray) -> Scores:
        """Returns each user's statistics for the lists `ranked`, [users, TOP], and the lists for the report."""
        hits, count, catalogue = find_hits(ranked, users.relevant), len(ranked), len(self._history.items)
        filled = ranked != NO_ITEM
        shown = filled & (ranked < catalogue)
        sums = {f"{name}_at_{TOP}": v for name, v in user_metrics(hits, np.diff(users.relevant.indptr)).items()} | {
            "users": np.ones(count),
            "cold": np.diff(users.past.pairs.liked.indptr) == 0,
            "sessions": np.diff(users.starts.pairs.liked.indptr) > 0,
            "catalogue": np.full(count, catalogue),
            "shown": sparse.csr_matrix((np.ones(shown.sum()), (shown.nonzero()[0], ranked[shown])), (count, catalogue)),
        }
        offsets = np.append(0, np.cumsum(filled.sum(axis=1)))
        outputs = {
            "history": np.diff(users.past.pairs.seen.indptr),
            "columns": pa.ListArray.from_arrays(offsets, users.items.take(ranked[filled])),
            "hits": pa.ListArray.from_arrays(offsets, hits[filled]),
        }
        return Scores(sums, users.rows, pa.table(outputs))


class RatingsEvaluator(KindEvaluator[WalsConfig]):
    """Judges a recommender by the errors of its predicted ratings."""

    baseline_name = "each item's mean rating"

    def metrics(self) -> list[Metric]:
        return [supervised.METRICS[name] for name in self.config.metrics()]

    def scorer(self, model: StoredModel) -> ScoreFn:
        if not model.settings.get("explicit"):
            raise InputError("it does not predict ratings")

        def score(table: pa.Table) -> Scores:
            users, items = (table[name].combine_chunks() for name in (self.config.row, self.config.column))
            return self._scores(table, client_of(model).pair_scores(users, items)[0])

        return score

    def baseline(self) -> ScoreFn:
        """Predicts each item's mean rating. Without training rows, the means are those that the candidate remembers."""
        tables = [table for split in ("train", "validation") for table in self.examples.tables(split, self.columns())]
        if tables:
            history = History.of(pa.concat_tables(tables), self.config)
            items, biases = history.items, Biases.of(history.pairs)
            means = np.append(biases.columns, 0) + biases.mean
        else:
            items, means = item_ids(self.candidate), self.candidate.module.item_means.numpy()
        # The last mean is that of an unknown item.
        return lambda table: self._scores(table, means[places(table[self.config.column], items)])

    def _scores(self, table: pa.Table, predictions: np.ndarray) -> Scores:
        ratings = table[self.config.value].to_numpy()
        rated = np.isfinite(ratings)
        return Scores(supervised.regression_sums(np.where(rated, ratings, 0), predictions, rated.astype(np.float64)))


def _coverage(totals: Totals) -> np.ndarray:
    """The share of the catalogue that is in somebody's list."""
    return np.count_nonzero(totals.bins("shown")[0], axis=1) / ratio("catalogue", "users", totals)


def _samples(outputs: pa.Table) -> ReportFigure:
    """Shows the lists of a few users, from the shortest history to the longest, whatever their scores.

    It names no user, since a report is passed around.
    """
    order = np.argsort(outputs["candidate.history"].to_numpy(), kind="stable")
    sample = outputs.take(order[np.unique(np.linspace(0, len(order) - 1, _SAMPLE_USERS).astype(int))]).to_pydict()
    columns = {"Items in training": sample["candidate.history"]}
    for model in ("candidate", "champion"):
        if f"{model}.columns" in sample:
            columns[model.title()] = [
                ", ".join(f"{item} ✓" if hit else item for item, hit in zip(items[:_SAMPLE_ITEMS], hits, strict=False))
                for items, hits in zip(sample[f"{model}.columns"], sample[f"{model}.hits"], strict=True)
            ]
    caption = f"The first {_SAMPLE_ITEMS} of some users' lists. A tick marks an item that the user likes in eval."
    return ReportFigure(title="Sample recommendations", form="table", columns=columns, caption=caption)
