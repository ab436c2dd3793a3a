"""Trains a recommender."""

from typing import Any

import pyarrow as pa
import tensorflow as tf

from refit_components.figures import ReportFigure
from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.export import serving_module
from refit_components.kinds.wals.item_files import warn_of_unknown_items
from refit_components.kinds.wals.training_log import read_log
from refit_components.runtime import progress
from refit_components.training.context import TrainingContext
from refit_models.core.errors import InputError
from refit_models.recommender.index import build_index
from refit_models.recommender.reranker import RankerChoice
from refit_models.recommender.training import SecondStage, train_second_stage
from refit_models.wals.factors import Factors, load_factors, save_factors
from refit_models.wals.interactions import InteractionLog
from refit_models.wals.recommender import Recommender
from refit_models.wals.settings import TunedSettings
from refit_models.wals.solver.estimator import SweepResult
from refit_models.wals.training import train_recommender
from refit_models.wals.warm_start import decide_warm_start


def run_fn(fn_args: Any) -> None:
    training = TrainingContext(fn_args, WalsConfig)
    config, table = training.config, training.plan.table
    for name, wanted in config.roles().types.items():
        if table[name].type != wanted:
            raise InputError(f"data.types.{name}: a recommender needs it as a {wanted}; remove that entry.")
    log, recipe = read_log(training), training.recipe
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
    with tf.summary.create_file_writer(str(training.log_dir)).as_default():
        for result in recommender.history:
            for name, value in result._asdict().items():
                tf.summary.scalar(name, value, step=result.completed_sweeps)
    save_factors(training.output.path, recommender.rows, recommender.columns, config.shards)
    chosen = recommender.settings.to_json() | {"completed_sweeps": len(recommender.history)} | second.choice.to_json()
    if index := build_index(recommender):
        chosen["index_recall"] = round(index.recall, 3)
    module, signatures = serving_module(recommender, table[config.row], table[config.column], second.reranker, index)
    training.finish(module, signatures, chosen, _figures(recommender, second))


def _parent(training: TrainingContext[WalsConfig], log: InteractionLog) -> tuple[Factors, Factors] | None:
    factors = load_factors(training.parent.path) if training.parent else None
    warm_start = decide_warm_start(training.config, log, factors)
    if warm_start.cold_reason:
        training.start_cold(warm_start.cold_reason)
    return warm_start.parent


def _figures(recommender: Recommender, second: SecondStage) -> tuple[ReportFigure, ...]:
    history, trials = recommender.history, recommender.trials
    curve = ReportFigure(
        title="Learning curve",
        form="lines",
        columns={"Sweep": [result.completed_sweeps for result in history], "Loss": [result.loss for result in history]},
        caption="Of the final fit, on train plus validation.",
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
        caption=f"Each retriever alone, and what combines them, on the newest folds. Chosen: {second.choice.ranker}.",
    )
    return tuple(figure for figure, points in ((curve, history), (search, trials), (rankers, second.ndcg)) if points)
