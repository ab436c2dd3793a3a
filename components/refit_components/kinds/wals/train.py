"""Trains a recommender."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.figures import ReportFigure
from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.export import serving_module
from refit_components.runtime import progress
from refit_components.training.context import TrainingContext
from refit_models.errors import InputError
from refit_models.wals.factors import Factors, load_factors, save_factors
from refit_models.wals.interactions import InteractionLog, Interactions
from refit_models.wals.recommender import Recommender
from refit_models.wals.search import SEARCHED, TunedSettings
from refit_models.wals.solver.estimator import SweepResult
from refit_models.wals.training import train_recommender
from refit_models.wals.warm_start import decide_warm_start


def run_fn(fn_args: Any) -> None:
    training = TrainingContext(fn_args, WalsConfig)
    config, table = training.config, training.plan.table
    for name, wanted in config.roles().types.items():
        if table[name].type != wanted:
            raise InputError(f"data.types.{name}: a recommender needs it as a {wanted}; remove that entry.")
    log, recipe = _log(training), training.recipe
    settings = TunedSettings(*(recipe.chosen[name] for name in TunedSettings._fields)) if recipe else None

    def on_sweep(result: SweepResult) -> None:
        progress.advance(result.completed_sweeps, None, f"sweep {result.completed_sweeps}, loss {result.loss:.5g}")

    recommender = train_recommender(
        config,
        log,
        parent=_parent(training, log),
        settings=settings,
        checkpoints=training.checkpoint_dir,
        on_trial=lambda number: progress.advance(0, None, f"trying settings, trial {number}"),
        on_sweep=on_sweep,
    )
    if not training.group.is_chief:
        return
    for warning in recommender.warnings:
        progress.warn(warning)
    with tf.summary.create_file_writer(str(training.log_dir)).as_default():
        for result in recommender.history:
            for name, value in result._asdict().items():
                tf.summary.scalar(name, value, step=result.completed_sweeps)
    save_factors(training.output.path, recommender.rows, recommender.columns, config.shards)
    chosen = recommender.settings._asdict() | {"completed_sweeps": len(recommender.history)}
    training.finish(
        *serving_module(recommender, table[config.row], table[config.column]), chosen, _figures(recommender)
    )


def _log(training: TrainingContext[WalsConfig]) -> InteractionLog:
    """Ids are renumbered in sorted order, since the vocabularies' order depends on counts in `eval`."""
    config, slots = training.config, [slot.name for slot in training.plan.layout.sparse_ints]
    names = config.row, config.column
    orders = {name: pc.sort_indices(training.vocabularies[name]).to_numpy() for name in names}
    numbers = {name: np.argsort(order).astype(np.int32) for name, order in orders.items()}
    shape = len(orders[config.row]), len(orders[config.column])

    def pairs(split: str) -> Interactions:
        parts = [Interactions.merge(shape, np.array([]), np.array([]))]
        for batch in training.batches(split):
            sides = {name: batch.slots.sparse_ints[slots.index(name)] for name in names}
            complete = np.flatnonzero(np.all([np.diff(side.offsets) for side in sides.values()], axis=0))
            rows, columns = (numbers[name][side.ids[side.offsets[complete]]] for name, side in sides.items())
            values = batch.carried[config.value].to_numpy()[complete] if config.value else None
            weights = None if batch.recency is None else batch.recency[complete]
            parts.append(Interactions.merge(shape, rows, columns, values, weights))
        return Interactions.combine(parts).sharded(training.group)

    row_ids, column_ids = (training.vocabularies[name].take(orders[name]).to_pylist() for name in names)
    by, train, validation = training.plan.table.split.by, pairs("train"), pairs("validation")
    withheld = None if by == "files" else pairs("eval")
    fades = train.global_sum(train.weights != 1)  # then the weights already favour what is recent
    latest = validation if by == "time" and not fades else None
    return InteractionLog(row_ids, column_ids, train, validation, withheld, latest)


def _parent(training: TrainingContext[WalsConfig], log: InteractionLog) -> tuple[Factors, Factors] | None:
    factors = load_factors(training.parent.path) if training.parent else None
    warm_start = decide_warm_start(training.config, log, factors)
    if warm_start.cold_reason:
        training.start_cold(warm_start.cold_reason)
    return warm_start.parent


def _figures(recommender: Recommender) -> tuple[ReportFigure, ...]:
    history, trials = recommender.history, recommender.trials
    curve = ReportFigure(
        title="Learning curve",
        form="lines",
        columns={"Sweep": [result.completed_sweeps for result in history], "Loss": [result.loss for result in history]},
        caption="Of the final fit, on train plus validation.",
    )
    best_first = sorted(trials, key=trials.__getitem__, reverse=True)
    search = ReportFigure(
        title="Settings tried",
        form="table",
        columns={name: [getattr(trial, name) for trial in best_first] for name in SEARCHED}
        | {"NDCG@100": [trials[trial] for trial in best_first]},
        caption="Trained on train and scored on validation. The first line was chosen.",
    )
    return tuple(figure for figure, points in ((curve, history), (search, trials)) if points)
