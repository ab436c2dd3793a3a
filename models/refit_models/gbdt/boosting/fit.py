"""A whole fit: find the number of rounds on held-out rows, then train the ensemble."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.core.distributed.group import SINGLE_WORKER, Group
from refit_models.core.errors import InputError
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingCheckpoints, BoostingProgress
from refit_models.gbdt.boosting.early_stopping import OnRound, ValidationKind, hold_out, search_rounds
from refit_models.gbdt.boosting.model_selection import Member, blended_rounds, select
from refit_models.gbdt.boosting.setup import BlockMaker, set_up
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.batches import TrainingRows
from refit_models.gbdt.data.profile import profile_tables
from refit_models.gbdt.defaults import chosen_settings, default_candidates
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import NO_ROWS, BlockTable, HeldOut
from refit_models.slots import SlotLayout

_LIGHT_ROWS = 0.01  # a mean weight under which limits in units of weight were hardly meant


def fit(
    config: TreeConfig,
    train: TrainingRows,
    validation: TrainingRows | None = None,
    *,
    classes: int,
    on_round: OnRound | None = None,
    parent: Ensemble | None = None,
    checkpoints: str | Path | None = None,
    checkpoint_seconds: float = 30,
    group: Group = SINGLE_WORKER,
    validation_kind: ValidationKind = "chosen",
    assess: Callable[[HeldOut], Mapping[str, Any]] | None = None,
    blend: Sequence[Member] = (),
) -> Ensemble:
    """Trains an ensemble.

    Args:
        config: The settings.
        train: The rows, or batches of them that can be iterated more than once.
        validation: Rows for early stopping. If there are none or few, it holds out training rows in turn,
            and keeps those together that have the same key.
        classes: The number of classes, or 0 for regression.
        on_round: Gets each round's number from 1, and its mean training and validation losses. The final training
            after early stopping is not reported.
        parent: An ensemble to continue, for the same slots and ids. See `renumber`.
        checkpoints: A folder for progress. A fit with the same rows and settings goes on from there.
        checkpoint_seconds: The time between checkpoints.
        group: Workers that each call `fit` alike, with their own shard of `train` and of `validation`. All get the
            ensemble of one worker with all the shards in order, unless `examples_per_layer` is set.
        validation_kind: `later` rows alone steer early stopping, however few they are. `random` ones, which were
            drawn from the same rows as `train`, may join those for cross-validation.
        assess: Gets the worker's held-out rows, scored by trees that did not learn them. What it returns, in JSON's
            types, is added to the ensemble's `settings`.
        blend: An ensemble's `settings["blend"]`, to train again on all the rows without a search.
    """
    if classes < 0 or classes == 1:
        raise InputError(f"A classifier needs at least two classes, and the labels have {classes}. Check the label.")
    tables = [train] if validation is None else [train, validation]
    profile = profile_tables(tables, classes, config.seed, group, config.objective)
    shards, table = profile.shards, profile.facts
    layout, candidates = table.layout, default_candidates(config, table, may_blend=parent is None)
    setup = set_up(candidates[0], profile, classes, parent, group)
    make_blocks = BlockMaker(setup, profile.sample, table.rows)
    del profile  # frees the sample
    learnt, held = make_blocks(shards[0]), make_blocks(shards[1]) if shards[1:] else NO_ROWS
    everything = learnt + held
    if blend:
        return _train_members(setup, layout, everything, blend, BoostingProgress(), None)

    store = None
    if checkpoints is not None:
        arrays = (array for block in everything.blocks for array in block.contents(setup.config.early_stopping))
        store = BoostingCheckpoints(Path(checkpoints), checkpoint_seconds, setup, layout, arrays)
    progress = store.load() if store else BoostingProgress()
    if on_round:
        for index, losses in enumerate(progress.curve):
            on_round(index + 1, *losses)

    rows = hold_out(setup.config, learnt, held, validation_kind, len(candidates) > 1, group)
    trains_again = setup.config.early_stopping and setup.config.train_on_validation
    ensemble = None
    if progress.searching and (len(candidates) > 1 or setup.config.tune_minutes):
        selection = select(setup, rows, candidates, config, on_round, progress)
        progress.members, progress.assessed = selection.members, dict(assess(selection.held_out) if assess else {})
        progress.assessed |= {"tuning_trials": selection.trials} if config.tune_minutes else {}
        if selection.bag is not None:
            settings = {"trees": setup.config.trees, "blend": selection.members, "bagged_folds": rows.folds}
            ensemble = _ensemble(setup, layout, selection.bag, selection.bias, selection.attempted_rounds, settings)
        elif not trains_again:  # the tuned settings, once more on the same rows
            setup = _for_member(setup, progress.members[0])
            progress, store, on_round = BoostingProgress(assessed=progress.assessed), None, None
    if progress.searching and not progress.members:
        booster = search_rounds(setup, rows, progress, on_round, store)
        if not trains_again or (rows.is_nearly_everything and not held.rows):
            rounds, settings = _averaged(booster, progress.best_weights), chosen_settings(setup.config)
            ensemble = _ensemble(setup, layout, rounds, booster.bias, len(booster.rounds), settings)
        if assess:
            booster.restore(booster.rounds[: len(progress.best_weights)], progress.best_weights)
            progress.assessed |= assess(booster.held_out())
    if ensemble is None:
        progress.searching = False
        alone = {"share": 1, "rounds": round(progress.best_rounds / rows.kept_share)}  # more rows bear more rounds
        ensemble = _train_members(setup, layout, everything, progress.members or [alone], progress, store)
    if table.mean_weight < _LIGHT_ROWS and not ensemble.finalized_trees:
        warnings.warn(
            "No tree was grown, and the weights are tiny. l1, l2 and the other limits are in units of weight, so "
            "scale the weights to average about 1.",
            stacklevel=2,
        )
    return dataclasses.replace(ensemble, settings={**ensemble.settings, **progress.assessed})


def _for_member(setup: BoostingSetup, member: Member) -> BoostingSetup:
    settings = {name: value for name, value in member.items() if name in TreeConfig.model_fields}
    neutral = dict.fromkeys(chosen_settings(setup.config).keys() - {"trees"}) if settings else {}
    return dataclasses.replace(setup, config=setup.config.model_copy(update=neutral | settings))


def _train_members(
    setup: BoostingSetup,
    layout: SlotLayout,
    rows: BlockTable,
    members: Sequence[Member],
    progress: BoostingProgress,
    store: BoostingCheckpoints | None,
) -> Ensemble:
    """A checkpoint holds one booster, so of a blend it keeps only the choice of members."""
    trained = []
    for member in members:
        booster = Booster(_for_member(setup, member), rows)
        if store and len(members) == 1:
            store.restore(booster)
        while len(booster.rounds) < len(setup.parent_rounds) + min(member["rounds"], setup.config.trees):
            booster.step()
            if store:
                store.save_if_due(progress, booster)
        trained.append(_averaged(booster, booster.weights))
    settings = (
        {"trees": setup.config.trees, "blend": list(members)} if members[1:] else chosen_settings(booster.setup.config)
    )
    rounds = blended_rounds(trained, [member["share"] for member in members])
    return _ensemble(setup, layout, rounds, booster.bias, sum(map(len, trained)), settings)


def _ensemble(
    setup: BoostingSetup,
    layout: SlotLayout,
    rounds: list[Forest],
    bias: np.ndarray,
    attempted_rounds: int,
    settings: dict[str, Any],
) -> Ensemble:
    config, trees_in_a_round = setup.config, setup.outputs // leaf_rule(setup.config, setup.outputs).outputs
    ensemble = Ensemble.of(layout, setup.features, rounds, bias, attempted_rounds * trees_in_a_round)
    return dataclasses.replace(ensemble, settings=settings, link=config.regression_link, monotone=config.monotone or {})


def _averaged(booster: Booster, weights: Sequence[float]) -> list[Forest]:
    """The booster's first rounds, as many as there are weights.

    For the mean of the last n ensembles, round i of T is scaled by min(1, (T − i) / n).
    """
    new_rounds, last = len(weights) - len(booster.setup.parent_rounds), booster.setup.config.average_last
    if last is None:
        count = 1
    elif isinstance(last, int):
        count = last
    else:
        count = round(last * new_rounds)
    count = max(1, min(new_rounds, count))
    ensembles_with_round = np.arange(len(weights), 0, -1)  # T − i
    factors = np.minimum(1, ensembles_with_round / count) * weights
    return [trees.scaled(factor) for trees, factor in zip(booster.rounds, factors, strict=False)]
