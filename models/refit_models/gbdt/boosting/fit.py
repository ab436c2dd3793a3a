"""A whole fit: the rows are binned, the number of rounds is found on held-out rows, and the ensemble is trained."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup, Callback
from refit_models.gbdt.boosting.checkpoints import BoostingCheckpoints, BoostingProgress
from refit_models.gbdt.boosting.early_stopping import (
    EarlyStopping,
    LearningCurve,
    OnRound,
    SearchRows,
    ValidationKind,
    hold_out,
    pools_validation,
)
from refit_models.gbdt.boosting.model_selection import Member, blended_rounds, select
from refit_models.gbdt.boosting.setup import BlockMaker, set_up
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.batches import TrainingRows
from refit_models.gbdt.data.profile import profile_tables
from refit_models.gbdt.defaults import ResolvedTreeConfig, chosen_settings, default_candidates
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import NO_ROWS, BlockTable, HeldOut
from refit_models.slots import SlotLayout

_LIGHT_ROWS = 0.01  # a mean weight under which limits in units of weight were hardly meant

_logger = logging.getLogger("refit")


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
    """Trains an ensemble. Warnings go to the logger `refit`.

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
    candidates = default_candidates(config, table, may_blend=parent is None)
    setup = set_up(candidates[0], profile, classes, parent, group)
    make_blocks = BlockMaker(setup, profile.sample, table.rows)
    blends = len(candidates) > 1
    learnt_tables = len(shards) if pools_validation(setup.config, profile.counts, validation_kind, blends) else 1
    del profile  # frees the sample
    learnt = make_blocks(itertools.chain(*shards[:learnt_tables]))  # a small table is one block, which is much faster
    held = make_blocks(shards[1]) if shards[learnt_tables:] else NO_ROWS
    run = _Fit(setup, table.layout, learnt, held, on_round, assess)
    if blend:
        return run.train_members(blend)
    if checkpoints is not None:
        run.resume_from(Path(checkpoints), checkpoint_seconds)

    rows = hold_out(setup.config, learnt, held, blends, group)
    if run.progress.members:  # the search was over when the checkpoint was saved
        ensemble = run.train_members(run.progress.members)
    elif blends or setup.config.tune_minutes:
        ensemble = run.select_model(rows, candidates, config)
    elif setup.config.early_stopping:
        ensemble = run.stop_early(rows)
    else:
        ensemble = run.train_all_rounds(rows)

    if table.mean_weight < _LIGHT_ROWS and not ensemble.finalized_trees:
        _logger.warning(
            "No tree was grown, and the weights are tiny. l1, l2 and the other limits are in units of weight, so "
            "scale the weights to average about 1."
        )
    return dataclasses.replace(ensemble, settings={**ensemble.settings, **run.progress.assessed})


@dataclass
class _Fit:
    """The binned rows of a fit, and the ways from them to an ensemble. Each is `Booster.boost` with its callbacks."""

    setup: BoostingSetup
    layout: SlotLayout
    train: BlockTable
    validation: BlockTable
    on_round: OnRound | None
    assess: Callable[[HeldOut], Mapping[str, Any]] | None
    progress: BoostingProgress = dataclasses.field(default_factory=BoostingProgress)
    checkpoints: Sequence[Callback] = ()  # the one that saves `progress`, if there is a folder for it

    def resume_from(self, folder: Path, seconds: float) -> None:
        """Takes up any checkpoint in the folder, reports its rounds again, and saves there from now on."""
        blocks = (self.train + self.validation).blocks
        arrays = (array for block in blocks for array in block.contents(self.setup.config.early_stopping))
        checkpoints = BoostingCheckpoints(folder, seconds, self.setup, self.layout, arrays)
        self.progress, self.checkpoints = checkpoints.progress, [checkpoints]
        if self.on_round:
            for number, losses in enumerate(self.progress.curve, 1):
                self.on_round(number, *losses)

    def train_all_rounds(self, rows: SearchRows) -> Ensemble:
        """One ensemble of `trees` rounds. Validation rows are only reported on."""
        booster = self._boost(rows)
        ensemble = self._ensemble_at(booster, booster.weights)
        self._assess(booster, booster.weights)
        return ensemble

    def stop_early(self, rows: SearchRows) -> Ensemble:
        """One ensemble with the number of rounds that early stopping finds, as a rule trained again on all rows."""
        progress = self.progress
        booster = self._boost(rows, EarlyStopping(progress))
        if not self.setup.config.train_on_validation or rows.is_nearly_everything:
            ensemble = self._ensemble_at(booster, progress.best_weights)
            self._assess(booster, progress.best_weights)
            return ensemble
        self._assess(booster, progress.best_weights)
        rounds = round(progress.best_rounds / rows.kept_share)  # more rows bear more rounds
        return self.train_members([{"share": 1, "rounds": rounds}])

    def select_model(self, rows: SearchRows, candidates: Sequence[ResolvedTreeConfig], given: TreeConfig) -> Ensemble:
        """The best of several settings, or a blend of them."""
        setup, assessed = self.setup, self.progress.assessed
        selection = select(setup, rows, candidates, given, self.on_round, self.progress)
        if self.assess:
            assessed |= self.assess(selection.held_out)
        if given.tune_minutes:
            assessed["tuning_trials"] = selection.trials
        if selection.bag is not None:
            settings = {"trees": setup.config.trees, "blend": selection.members, "bagged_folds": rows.folds}
            return self._ensemble(selection.bag, selection.bias, selection.attempted_rounds, settings)
        if setup.config.train_on_validation:
            return self.train_members(selection.members)
        # The tuned settings, once more on the same rows. The curve and the checkpoints are those of other settings.
        tuned, progress = _for_member(setup, selection.members[0]), BoostingProgress(assessed=assessed)
        return dataclasses.replace(self, setup=tuned, on_round=None, progress=progress, checkpoints=()).stop_early(rows)

    def train_members(self, members: Sequence[Member]) -> Ensemble:
        """Trains each member for its number of rounds on all the rows, and blends them if there are several."""
        self.progress.members = list(members)
        most_rounds, trained = self.setup.config.trees, []
        for member in members:
            booster = Booster(_for_member(self.setup, member), self.train + self.validation)
            booster.boost(min(member["rounds"], most_rounds), self.checkpoints)
            trained.append(booster.averaged_rounds(booster.weights))
        is_blend = len(members) > 1
        settings = {"trees": most_rounds, "blend": list(members)} if is_blend else chosen_settings(booster.setup.config)
        rounds = blended_rounds(trained, [member["share"] for member in members])
        return self._ensemble(rounds, booster.bias, sum(map(len, trained)), settings)

    def _boost(self, rows: SearchRows, *callbacks: Callback) -> Booster:
        """Boosts for up to `trees` rounds. The checkpoint comes last, so that it holds what the others noted."""
        booster = rows.booster(self.setup)
        curve = [LearningCurve(self.progress, self.on_round)] if self.on_round else []
        booster.boost(self.setup.config.trees, [*curve, *callbacks, *self.checkpoints])
        return booster

    def _assess(self, booster: Booster, weights: Sequence[float]) -> None:
        """Shows the caller the held-out rows, as scored when the rounds had these weights. Later rounds are lost."""
        if self.assess:
            booster.rewind(weights)
            self.progress.assessed |= self.assess(booster.held_out())

    def _ensemble_at(self, booster: Booster, weights: Sequence[float]) -> Ensemble:
        """The booster's ensemble when its rounds had these weights."""
        settings = chosen_settings(self.setup.config)
        return self._ensemble(booster.averaged_rounds(weights), booster.bias, len(booster.rounds), settings)

    def _ensemble(
        self, rounds: list[Forest], bias: np.ndarray, attempted_rounds: int, settings: dict[str, Any]
    ) -> Ensemble:
        setup, config = self.setup, self.setup.config
        trees_in_a_round = setup.outputs // leaf_rule(config, setup.outputs).outputs
        ensemble = Ensemble.of(self.layout, setup.features, rounds, bias, attempted_rounds * trees_in_a_round)
        return dataclasses.replace(
            ensemble, settings=settings, link=config.regression_link, monotone=config.monotone or {}
        )


def _for_member(setup: BoostingSetup, member: Member) -> BoostingSetup:
    """The setup with a member's settings, if it has any, in place of all that were chosen for the first candidate."""
    settings = {name: value for name, value in member.items() if name in TreeConfig.model_fields}
    unset = dict.fromkeys(chosen_settings(setup.config).keys() - {"trees"}) if settings else {}
    return dataclasses.replace(setup, config=setup.config.model_copy(update=unset | settings))
