"""The Trainer's code for a recommender: reads the log and the catalogue, trains both stages, and exports."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from refit_components.figures import ReportFigure
from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.export import serving_module
from refit_components.kinds.wals.history import event_places, line_days, line_values, places
from refit_components.kinds.wals.item_files import feature_matrix, read_catalogue, warn_of_unknown_items
from refit_components.runtime import progress
from refit_components.training import TrainingContext
from refit_models.core.errors import InputError
from refit_models.recommender.factorization import TunedSettings
from refit_models.recommender.index import build_index
from refit_models.recommender.interactions import InteractionLog, Lines, SideInformation, horizon_days
from refit_models.recommender.model import RankerChoice, Recommender
from refit_models.recommender.ranker import SecondStage, train_second_stage
from refit_models.recommender.training import decide_warm_start, train_recommender
from refit_models.training.summaries import write_summaries
from refit_models.wals.estimator import SweepResult
from refit_models.wals.factors import Factors, load_factors, save_factors


def run_fn(fn_args: Any) -> None:
    """Trains and exports a recommender. Every worker trains, and the chief writes the model."""
    training = TrainingContext(fn_args, WalsConfig)
    config, table = training.config, training.plan.table
    for name, wanted in config.roles().types.items():
        if table[name].type != wanted:
            raise InputError(f"data.types.{name}: a recommender needs it as a {wanted}; remove that entry.")
    log, recipe = _read_log(training), training.recipe
    for key in ("never_recommend", "only_recommend"):
        warn_of_unknown_items(key, getattr(config, key) or (), pa.array(log.pairs.column_ids, pa.string()))

    def on_sweep(result: SweepResult) -> None:
        progress.advance(result.completed_sweeps, None, f"sweep {result.completed_sweeps}, loss {result.loss:.5g}")

    recommender = train_recommender(
        config,
        log.pairs,
        parent=_parent(training, log.pairs),
        settings=TunedSettings.from_json(recipe.chosen) if recipe else None,
        checkpoints=training.checkpoint_dir,
        on_trial=lambda number: progress.advance(0, None, f"trying settings, trial {number}"),
        on_sweep=on_sweep,
    )
    second = SecondStage()
    if config.rerank is not False and not config.explicit:
        second = train_second_stage(
            recommender,
            log.pairs,
            log.lines,
            log.horizon_days,
            choice=RankerChoice.from_json(recipe.chosen) if recipe else None,
            on_step=lambda step: progress.advance(len(recommender.history), None, step),
        )
    if not training.group.is_chief:
        return
    for warning in recommender.warnings:
        progress.warn(warning)
    write_summaries(training.log_dir, ((result.completed_sweeps, result._asdict()) for result in recommender.history))
    save_factors(training.output.path, recommender.rows, recommender.columns, config.shards)
    chosen = recommender.settings.to_json() | {"completed_sweeps": len(recommender.history)} | second.choice.to_json()
    if index := build_index(recommender):
        chosen["index_recall"] = round(index.recall, 3)
    module, signatures = serving_module(recommender, table[config.row], table[config.column], second.reranker, index)
    training.finish(module, signatures, chosen, _figures(recommender, second))


def _parent(training: TrainingContext[WalsConfig], log: InteractionLog) -> tuple[Factors, Factors] | None:
    """Returns the champion's factors if a warm start is wanted and can use them."""
    factors = load_factors(training.parent.path) if training.parent else None
    warm_start = decide_warm_start(training.config, log, factors)
    if warm_start.cold_reason:
        training.start_cold(warm_start.cold_reason)
    return warm_start.parent


def _figures(recommender: Recommender, second: SecondStage) -> tuple[ReportFigure, ...]:
    """Returns the report's figures: the learning curve, and the settings and the rankers that were tried."""
    history, trials = recommender.history, recommender.trials
    curve = ReportFigure(
        title="Learning curve",
        form="lines",
        columns={"Sweep": [result.completed_sweeps for result in history], "Loss": [result.loss for result in history]},
        caption="With the chosen settings, on train plus validation.",
    )
    best_first = sorted(trials, key=trials.__getitem__, reverse=True)
    names = [name for name in recommender.settings.to_json() if name != "rank"]
    search = ReportFigure(
        title="Settings tried",
        form="table",
        columns={name: [getattr(trial, name) for trial in best_first] for name in names}
        | {"RMSE" if recommender.config.explicit else "NDCG@100": [abs(trials[trial]) for trial in best_first]},
        caption="Trained on train and scored on validation. The first line was chosen.",
    )
    rankers = ReportFigure(
        title="Rankers tried",
        form="bars",
        columns={"Ranker": list(second.ndcg), "NDCG@10": list(second.ndcg.values())},
        caption="Each retriever alone, and what combines them, on the newest folds. A simpler ranker stays unless "
        f"it is clearly beaten. Chosen: {second.choice.ranker}.",
    )
    return tuple(figure for figure, points in ((curve, history), (search, trials), (rankers, second.ndcg)) if points)


@dataclass(frozen=True)
class _TrainingLog:
    """The training rows in both forms: as pairs for the first stage, and as lines for the second."""

    pairs: InteractionLog
    lines: Lines
    """Of train and validation."""
    horizon_days: float | None
    """The length of validation, if it comes after train."""


def _read_log(training: TrainingContext[WalsConfig]) -> _TrainingLog:
    """Reads this worker's part of the log, with its weights and the items' features."""
    config, reader = training.config, _LineReader(training)
    train, validation = reader.lines("train"), reader.lines("validation")
    side = SideInformation(reader.weights("row"), reader.weights("column"), reader.item_features)
    horizon, are_ratings = horizon_days(train, validation), bool(config.explicit)
    has_decay = training.group.all_reduce(np.array([0 if train.weights is None else np.sum(train.weights != 1)]))[0]
    # Under `data.half_life`, the weights already favour what is recent.
    by_time, dated = training.plan.table.split.by == "time" and not has_decay, bool(horizon and not has_decay)
    learned, held_out = (part.pairs(dated=dated, are_ratings=are_ratings) for part in (train, validation))
    # Rows that were split off for `eval` are part of their users' histories. Those of an eval file are not.
    withheld = None
    if training.plan.table.split.by != "files":
        withheld = reader.lines("eval").pairs(dated=dated, are_ratings=are_ratings)
    reader.warn_of_events()
    row_ids, column_ids = (reader.ids[name].to_pylist() for name in (config.row, config.column))
    starts = validation.with_every_day().split_sessions(np.diff(learned.liked.indptr) > 0)[0].pairs()
    log = InteractionLog(row_ids, column_ids, learned, held_out, withheld, held_out if by_time else None, side, starts)
    return _TrainingLog(log, Lines.concatenate([train, validation]).with_every_day(), horizon)


class _LineReader:
    """Reads the Trainer's splits as numbered lines, and meanwhile adds up what the weights and the warnings need.

    Ids are renumbered in sorted order, since the vocabularies' order depends on counts in `eval`.
    """

    def __init__(self, training: TrainingContext[WalsConfig]) -> None:
        self._training, self._config = training, training.config
        config, vocabularies = training.config, training.vocabularies
        self.ids = {name: _sorted(vocabularies[name]) for name in (config.row, config.column)}
        self.item_features = None
        if config.items:
            table, columns = read_catalogue(config.items, training.plan.table[config.column], self.ids[config.column])
            listed = table.column(0).combine_chunks()
            self.ids[config.column] = items = _sorted(pa.concat_arrays([self.ids[config.column], listed]).unique())
            # In the order of the ids, so that the order of the file's rows changes nothing.
            features = feature_matrix(table.take(pc.sort_indices(listed)), columns)
            cells = np.sort(places(listed, items)), np.arange(len(listed))
            placing = sparse.csr_matrix((np.ones(len(listed), np.float32), cells), (len(items), len(listed)))
            self.item_features = (placing @ features).sorted_indices()
        self._numbers = {name: places(vocabularies[name], ids) for name, ids in self.ids.items()}
        # [2, ids]: the sum of the weights that the lines give, and their count.
        self._weight_sums = {side: np.zeros((2, len(self.ids[getattr(config, side)]))) for side in ("row", "column")}
        self._unlisted_events: collections.Counter[str] = collections.Counter()

    def lines(self, split: str) -> Lines:
        """Returns the lines of this worker's users in one split."""
        training, config = self._training, self._config
        slots, time = [slot.name for slot in training.plan.layout.sparse_ints], training.plan.table.split.time
        shape = len(self.ids[config.row]), len(self.ids[config.column])
        none, values = np.zeros(0, np.int32), np.zeros(0, np.float32)
        has_values, has_times = config.value or config.event, time in config.roles().carried_in(training.plan.table)
        # An empty part comes first, so that a worker without rows has the same arrays as the others.
        parts = [Lines(shape, none, none, values if has_values else None, values, np.zeros(0) if has_times else None)]
        for batch in training.batches(split):
            sides = {name: batch.slots.sparse_ints[slots.index(name)] for name in self.ids}
            complete = np.flatnonzero(np.all([np.diff(side.offsets) for side in sides.values()], axis=0))
            rows, columns = (self._numbers[name][side.ids[side.offsets[complete]]] for name, side in sides.items())
            carried = batch.carried.take(complete) if batch.carried.num_columns else batch.carried
            weights = np.ones(len(rows), np.float32) if batch.recency is None else batch.recency[complete]
            parts.append(Lines(shape, rows, columns, line_values(carried, config), weights, line_days(carried, time)))
            if split != "eval":
                self._count(carried, {"row": rows, "column": columns})
        return Lines.concatenate(parts).sharded(training.group)

    def weights(self, side: str) -> np.ndarray | float:
        """Returns the weights of the `row` or the `column` side, once the lines are read. An id without one gets 1."""
        given = getattr(self._config, f"{side}_weights")
        if not isinstance(given, str):
            return 1.0 if given is None else float(given)
        sums, counts = self._training.group.all_reduce(self._weight_sums[side])
        return np.where(counts > 0, sums / np.maximum(counts, 1), 1).astype(np.float32)

    def warn_of_events(self) -> None:
        if self._unlisted_events:
            name, count = self._unlisted_events.most_common(1)[0]
            progress.warn(
                f"model.event_weights lacks {len(self._unlisted_events):,} of the types in {self._config.event!r}, "
                f"such as {name!r} on {count:,} lines. They count 0; list them to say otherwise."
            )

    def _count(self, carried: pa.Table, indices: dict[str, np.ndarray]) -> None:
        """Adds a batch to the counts of unlisted events, and to the sums of the users' and the items' weights."""
        config = self._config
        if config.event_weights:
            events = carried[config.event].combine_chunks()
            found = events.filter(pa.array(event_places(events, config) < 0)).value_counts()
            self._unlisted_events.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
        for side, sums in self._weight_sums.items():
            if isinstance(name := getattr(config, f"{side}_weights"), str):
                weights = carried[name].to_numpy()
                given = ~np.isnan(weights)
                if np.any((weights < 0) | np.isinf(weights)):
                    raise InputError(f"model.{side}_weights: {name!r} holds a negative or infinite number; correct it.")
                sums += [np.bincount(indices[side][given], each, sums.shape[1]) for each in (weights[given], None)]


def _sorted(ids: pa.Array) -> pa.Array:
    return ids.take(pc.sort_indices(ids))
