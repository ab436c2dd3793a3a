"""Trains boosted trees."""

from typing import Any

from refit_components.kinds.gbdt import figures
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
from refit_components.kinds.tabular.export import from_raw_scores, serving_module
from refit_components.kinds.tabular.rows import LabelledSplit
from refit_components.runtime import progress
from refit_components.training.context import TrainingContext
from refit_models.errors import InputError
from refit_models.gbdt import Ensemble, fit, renumber
from refit_models.gbdt.export.module import EnsembleModule
from refit_models.slots import SlotTensors

_SHARED_WITH_A_PARENT = ("label", "multiclass", "loss", "loss_derivatives")


def run_fn(fn_args: Any) -> None:
    training = TrainingContext(fn_args, GbdtConfig)
    parent, classes = _parent(training), len(training.plan.classes)
    config = _settings(training, warm=parent is not None)
    curve: list[tuple[int, float, float | None]] = []

    def on_round(number: int, loss: float, validation_loss: float | None) -> None:
        curve.append((number, loss, validation_loss))
        progress.advance(number, None if config.early_stopping else config.trees, f"round {number}")

    train = LabelledSplit(training, *training.learnt_splits)
    validation = None if training.recipe else LabelledSplit(training, "validation")
    options: dict[str, Any] = {"parent": parent, "checkpoints": training.checkpoint_dir}
    ensemble = fit(config, train, validation, classes=classes, on_round=on_round, group=training.group, **options)
    if not training.group.is_chief:
        return
    ensemble.save(training.output.assets / ENSEMBLE_FOLDER)
    if config.early_stopping and config.trees is None and len(curve) == ensemble.settings["trees"]:
        progress.warn(f"Training ran into the limit of {len(curve)} rounds. Raise model.trees or model.learning_rate.")
    if not ensemble.finalized_trees:
        progress.warn("No split improved on a constant, so the model gives every row the same prediction.")

    trees = EnsembleModule(ensemble)

    def head(slots: SlotTensors) -> dict[str, Any]:
        leaves = {"leaves": trees.leaf_indices(slots)} if config.leaf_indices else {}
        return from_raw_scores(trees(slots), classes) | leaves

    loss = "custom loss" if config.loss else "log loss" if classes else "squared error, halved,"
    importances = [figures.importances(ensemble.gains())] if ensemble.used_slots else []
    counts = {name: getattr(ensemble, name) for name in ("rounds", "attempted_trees", "finalized_trees")}
    training.finish(
        *serving_module(training, trees, head, ensemble.used_slots),
        chosen=counts | {name: value for name, value in ensemble.settings.items() if getattr(config, name) is None},
        figures=(figures.learning_curve(curve, loss), *importances),
    )


def _settings(training: TrainingContext[GbdtConfig], warm: bool) -> GbdtConfig:
    """A final fit takes the rounds that early stopping found, and more as it has more rows.

    A warm one stops early again: how many rounds to add depends on how new the rows are, and it has the newest.
    """
    config, recipe = training.config, training.recipe
    if not recipe:
        return config
    settled = {name: value for name, value in recipe.chosen.items() if name in GbdtConfig.model_fields}
    config = config.model_copy(update=settled)
    if warm or not config.early_stopping:
        return config
    rounds = round(recipe.chosen["rounds"] * recipe.growth)
    return config.model_copy(update={"early_stopping": False, "trees": max(1, min(rounds, config.trees or rounds))})


def _parent(training: TrainingContext[GbdtConfig]) -> Ensemble | None:
    """The champion's trees in today's slots and ids, if they can be continued."""
    parent = training.parent
    if parent is None:
        return None
    before = parent.config
    changed = [f"model.{key}" for key in _SHARED_WITH_A_PARENT if getattr(before, key) != getattr(training.config, key)]
    if changed or parent.plan.classes != training.plan.classes:
        training.start_cold(f"{changed[0] if changed else 'the list of classes'} has changed")
        return None
    try:
        ensemble = Ensemble.load(parent.assets / ENSEMBLE_FOLDER)
        shared = parent.vocabularies.keys() & training.vocabularies.keys() & set(ensemble.used_slots)
        return renumber(ensemble, training.plan.layout, {slot: training.renumbering(slot) for slot in shared})
    except InputError as error:
        training.start_cold(str(error).rstrip("."))
        return None
