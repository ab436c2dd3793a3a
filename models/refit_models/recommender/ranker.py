"""Chooses and fits a recommender's second stage: WALS alone, a blend of the retrievers, or boosted trees.

It is learned on folds: WALS and the other retrievers are fitted on a past, and the ranker on what users took next. The
rankers are compared on the newest folds, after learning from the older ones. The winner then learns from all of them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.gbdt.boosting.fit import fit
from refit_models.gbdt.config import TreeConfig
from refit_models.nn.accelerator import find_accelerator
from refit_models.recommender.candidates import Candidates, Fold, split_into_folds
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.interactions import InteractionLog, Interactions, Lines, sample_of_users
from refit_models.recommender.model import RankerChoice, RankingTrees, Recommender, Reranker, SequenceModel
from refit_models.recommender.retrievers import Blend, Profiles, item_followers, item_neighbours, search_blend
from refit_models.recommender.search import MIN_VALIDATION_USERS, projected
from refit_models.recommender.sequence_training import SequenceTrainer
from refit_models.recommender.top_k import banned_mask, relevant_items
from refit_models.slots import LabelledRows, SlotLayout, SlotRows

MAX_LINES = 3_000_000  # of a longer log, the folds and the neighbours hold a sample of the users
_MAX_FOLDS, _LINES_IN_ALL_FOLDS = 6, 4_500_000
_MAX_USERS, _MAX_SCORES = 12_000, 300_000_000  # in all folds; the scores are users times items
_HELD_OUT_USERS = 2000  # older folds join the newest one until they have this many, or are half of all
_FEWEST_HITS_FOR_TREES = 2000
_STANDARD_ERRORS = 2.0  # by which a ranker must beat a simpler one
_FOLD_SWEEPS = 10
_FOLD_DECAY = 0.85  # the weight of a fold against the next newer one
_PERIODS_IN_A_LOG = 12
_FEWEST_LINES_FOR_A_SEQUENCE = 20_000
# Oblivious trees, with few bins and a strong l2, follow little of the noise that a fold's few items and days hold.
_TREES = TreeConfig(
    trees=150,
    max_depth=6,
    oblivious=True,
    learning_rate=0.1,
    l2=30,
    bins=64,
    gradient_sampling=1,
    feature_fraction_per_level=0.4,
    early_stopping=False,
)


@dataclass(frozen=True)
class SecondStage:
    """The outcome of training the second stage. It has no reranker if WALS alone is served."""

    choice: RankerChoice = field(default_factory=RankerChoice)
    reranker: Reranker | None = None
    ndcg: dict[str, float] = field(default_factory=dict)
    """On the held-out folds, of each retriever alone and of each ranker that was tried."""


def train_second_stage(
    recommender: Recommender,
    log: InteractionLog,
    lines: Lines,
    horizon_days: float | None,
    choice: RankerChoice | None = None,
    on_step: Callable[[str], None] = lambda _: None,
) -> SecondStage:
    """Trains the second stage over a first one. Given a `choice`, it compares nothing.

    `lines` are all that `recommender` learned from, and are numbered as `log` is. `horizon_days` is how far ahead lists
    are judged, if the split is by time. Every worker calls this, and only the chief gets a reranker.
    """
    if choice and choice.ranker == "wals":
        return SecondStage()
    config = recommender.config
    if config.sequence is True and lines.days is None:
        raise InputError("model.sequence needs the order of the lines. Give data.time, or leave `sequence` out.")
    # These steps are collectives, and so come before the other workers leave.
    count = int(lines.group.all_reduce(np.array([len(lines)]))[0])
    sample = lines.take(sample_of_users(lines.shape[0], MAX_LINES / count, config.seed)[lines.rows]).gathered()
    period_days = _period_days(lines, horizon_days)
    profiles = Profiles.of(lines, period_days, config.exclude_seen)
    noise_level = recommender.settings.noise_level(_pairs(lines))
    if not lines.group.is_chief:
        return SecondStage()

    folds: list[Fold] = []
    pasts: list[Profiles] = []
    if not choice or choice.ranker == "trees":
        for fold, past in _retrieve_for_folds(recommender, log, sample, horizon_days, period_days, noise_level):
            folds, pasts = [*folds, fold], [*pasts, past]
            on_step(f"retrieving for fold {len(folds)}")
    if choice.blend.sequence if choice else _wants_sequence(config, sample, folds):
        for number, (fold, past) in enumerate(zip(folds, pasts, strict=True)):
            on_step(f"training the sequence model for fold {number + 1}")
            folds[number] = replace(fold, sequence=_fit_sequence(past, fold.item_factors, config))
    ndcg: dict[str, float] = {}
    if not choice:
        on_step("comparing rankers")
        choice, ndcg = _choose(folds, config)
    if choice.ranker == "wals":
        return SecondStage(ndcg=ndcg)
    trees = None
    if choice.ranker == "trees":
        on_step("training the ranker")
        trees = _fit_trees([fold.candidates(choice.blend) for fold in folds], config)
        choice = choice if trees else choice._replace(ranker="blend")

    # The recommender has dropped the ids that it learned nothing about, so its numbers are not the log's.
    rows = pd.Index(log.row_ids, dtype=object).get_indexer(recommender.rows.ids)
    columns = pd.Index(log.column_ids, dtype=object).get_indexer(recommender.columns.ids)
    neighbours, followers = (
        find(sample, period_days, config.threads)[columns][:, columns] for find in (item_neighbours, item_followers)
    )
    sequence = None
    if choice.blend.sequence:
        on_step("training the sequence model")
        learnt = _fit_sequence(Profiles.of(sample, period_days), recommender.columns.lookup(log.column_ids), config)
        sequence = replace(learnt, table=learnt.table[columns])
    reranker = Reranker(profiles.take(rows, columns), neighbours, followers, sequence, choice.blend, trees)
    return SecondStage(choice, reranker, ndcg)


def _wants_sequence(config: RecommenderConfig, lines: Lines, folds: Sequence[Fold]) -> bool:
    """Decides whether to train the sequence model. Order matters if what follows an item beats what goes with it."""
    if config.sequence != "auto":
        return config.sequence
    if lines.days is None or len(lines) < _FEWEST_LINES_FOR_A_SEQUENCE or not folds:
        return False
    in_order, in_any_order = (folds[0].pool.blended_ndcg(Blend.only(name)) for name in ("followers", "neighbours"))
    return _beats(in_order, in_any_order)


def _fit_sequence(profiles: Profiles, factors: np.ndarray, config: RecommenderConfig) -> SequenceModel:
    accelerator = find_accelerator(config.accelerator)
    with tf.device(accelerator.device):
        return SequenceTrainer(factors, accelerator, config.seed).learn(profiles)


def _beats(ndcg: np.ndarray, other: np.ndarray, standard_errors: float = _STANDARD_ERRORS) -> bool:
    """A paired test over the users: whether the first list's gain is more than chance could explain."""
    gains = ndcg - other
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains)))


def _retrieve_for_folds(
    recommender: Recommender,
    log: InteractionLog,
    lines: Lines,
    horizon_days: float | None,
    period_days: float,
    noise_level: float,
) -> Iterator[tuple[Fold, Profiles]]:
    """Fits the retrievers on each fold's past, newest first, and yields the fold with all the users of that past.

    `noise_level` is that of the recommender's own pairs.
    """
    config, settings = recommender.config.model_copy(update={"max_steps": None}), recommender.settings
    # The lines may be those of a sample of the users, who are renumbered so that WALS solves for no others.
    users, rows = np.unique(lines.rows, return_inverse=True)
    lines = replace(lines, shape=(len(users), lines.shape[1]), rows=rows.astype(np.int32))
    side = replace(log.side, row_weights=np.broadcast_to(log.side.row_weights, len(log.row_ids))[users])
    banned = banned_mask(log.column_ids, config)
    # A log without repeats would teach the ranker to bury a user's own items, which the job asks to keep.
    repeats = not config.exclude_seen and len(lines.pairs()) < len(lines)
    fold_count = int(np.clip(_LINES_IN_ALL_FOLDS // max(len(lines), 1), 1, _MAX_FOLDS))
    random = np.random.default_rng(config.seed)

    for past, future in itertools.islice(split_into_folds(lines, horizon_days, repeats, config.seed), fold_count):
        pairs = _pairs(past)
        starts, future = future.split_sessions(np.diff(pairs.liked.indptr) > 0)
        left_out = (pairs.seen + starts.pairs().seen) * (not repeats)
        relevant = relevant_items(future.pairs().liked, left_out, banned)
        users = np.flatnonzero(np.diff(relevant.indptr))
        # A user with one item to find tells less than one with several, so it takes more of those.
        in_all_folds = min(_MAX_USERS * np.clip(3 * len(users) / max(relevant.nnz, 1), 1, 3), _MAX_SCORES / len(banned))
        judged = np.sort(random.permutation(users)[: max(int(in_all_folds / fold_count), 2 * MIN_VALIDATION_USERS)])
        if len(judged) < MIN_VALIDATION_USERS or not pairs.liked.nnz:
            continue
        # From a random start: factors that have seen the future would make WALS look better than it is.
        rescaled = settings.rescaled(settings.noise_level(pairs) / noise_level)
        solver = rescaled.start_solver(config, pairs, side, _FOLD_SWEEPS, {})
        for _ in solver.sweeps():
            pass
        neighbours, followers = (find(past, period_days, config.threads) for find in (item_neighbours, item_followers))
        retrievers = Profiles.of(past, period_days, config.exclude_seen), neighbours, followers
        factors = solver.row_factors_, solver.column_factors_or_priors()
        fold = Fold(*retrievers, *factors, left_out, relevant, banned, starts).take(judged)
        yield (
            replace(fold, user_factors=fold.user_factors + projected(solver, fold.starts.pairs().liked)),
            retrievers[0],
        )


def _choose(folds: list[Fold], config: RecommenderConfig) -> tuple[RankerChoice, dict[str, float]]:
    """Returns the best of the retrievers, their blend and the trees, and the NDCG of each.

    The choice is WALS alone if chance could explain the best one's gain over it.
    """
    if not folds:
        return RankerChoice(), {}
    if len(folds) == 1:
        # A lone fold is cut in two by user: one half to learn from, and one to compare on.
        folds = [folds[0].take(np.arange(half, len(folds[0]), 2)) for half in (0, 1)]
    enough = int(np.searchsorted(np.cumsum([len(fold) for fold in folds]), _HELD_OUT_USERS)) + 1
    held_out_count = min(enough, len(folds) // 2)
    held_out, learned = folds[:held_out_count], folds[held_out_count:]

    learned_pool, held_out_pool = (Candidates.concatenate([fold.pool for fold in part]) for part in (learned, held_out))

    def best_blend(retrievers: Sequence[str]) -> Blend:
        return search_blend(lambda blend: float(learned_pool.blended_ndcg(blend).mean()), retrievers)

    # Where a user's own items are left out, the history retrieves nothing.
    scored = dict(zip(Blend._fields, learned_pool.features[learned_pool.filled].any(axis=0), strict=True))
    retrievers = [name for name in Blend._fields if scored[name] or name == "wals"]
    blend = best_blend(retrievers)
    choices = {name: RankerChoice("blend", Blend.only(name)) for name in retrievers}
    ndcg = {name: held_out_pool.blended_ndcg(choice.blend) for name, choice in choices.items()}
    if "sequence" in retrievers and config.sequence == "auto":
        without = best_blend([name for name in retrievers if name != "sequence"])
        if not _beats(held_out_pool.blended_ndcg(blend), held_out_pool.blended_ndcg(without)):
            blend = without
            del choices["sequence"]
    choices["blend"], ndcg["blend"] = RankerChoice("blend", blend), held_out_pool.blended_ndcg(blend)
    if trees := _fit_trees([fold.candidates(blend) for fold in learned], config):
        candidates = Candidates.concatenate([fold.candidates(blend) for fold in held_out])
        rows = SlotRows(trees.ensemble.layout, candidates.features.reshape(candidates.hits.size, -1))
        ndcg["trees"] = candidates.ndcg(trees.ensemble.predict_raw(rows, config.threads).reshape(candidates.hits.shape))
        # They take several times as long to answer, so a tie goes to the blend.
        if _beats(ndcg["trees"], ndcg["blend"], standard_errors=1):
            choices["trees"] = RankerChoice("trees", blend)

    means = {name: float(values.mean()) for name, values in ndcg.items()}
    best = max(choices, key=means.__getitem__)
    return choices[best] if _beats(ndcg[best], ndcg["wals"]) else RankerChoice(), means


def _fit_trees(parts: Sequence[Candidates], config: RecommenderConfig) -> RankingTrees | None:
    """Fits the trees on each fold's candidates, newest first. It returns None if those hold too few hits."""
    if sum(part.hits.sum() for part in parts) < _FEWEST_HITS_FOR_TREES:
        return None
    # Filled in place, since these rows are the largest thing in a run's memory.
    ends = np.cumsum([part.filled.sum() for part in parts])
    features = np.empty((ends[-1], parts[0].features.shape[2]), np.float32)
    for part, own in zip(parts, np.split(features, ends[:-1]), strict=True):
        own[:] = part.features[part.filled]
    labels = np.concatenate([part.hits[part.filled] for part in parts]).astype(np.int32)
    # NDCG counts every user once, so one with many relevant items should not weigh as much as all of them.
    by_user = np.concatenate([_FOLD_DECAY**age * part.relevant_counts**-0.25 for age, part in enumerate(parts)])
    weights = np.repeat(by_user, np.concatenate([part.filled.sum(axis=1) for part in parts]))
    layout = SlotLayout(dense=tuple(f"feature {number:02d}" for number in range(features.shape[1])))
    rows = LabelledRows(SlotRows(layout, features), labels, (weights / weights.mean()).astype(np.float32))
    settings = _TREES.model_copy(update={"seed": config.seed % 2**32, "threads": config.threads})
    return RankingTrees(fit(settings, rows, classes=2), float(labels.mean() / np.abs(features[:, 0]).mean()))


def _period_days(lines: Lines, horizon_days: float | None) -> float:
    """Returns the unit of all ages: the geometric mean of the horizon and a share of the log, to temper both."""
    first, last = lines.day_range()
    if not first < last:
        return 1.0
    share = (last - first) / _PERIODS_IN_A_LOG
    return float(np.sqrt(share * (horizon_days or share)))


def _pairs(lines: Lines) -> Interactions:
    return lines.pairs(dated=True).normalized()
