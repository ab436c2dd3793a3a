"""The training of boosted trees in a pipeline, and the figures that the report shows of them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from refit_components.data.spec import TableSpec
from refit_components.figures import ReportFigure
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
from refit_components.kinds.tabular.labels import positive_index
from refit_components.kinds.tabular.threshold import meet_goal, needs_held_out_rows
from refit_components.kinds.tabular.train import LabelledSplit, from_raw_scores, serving_module
from refit_components.runtime import progress
from refit_components.training import TrainingContext
from refit_models.core.errors import InputError
from refit_models.gbdt import Ensemble, TreeConfig, fit, renumber
from refit_models.gbdt.export import EnsembleModule
from refit_models.gbdt.losses import sigmoid
from refit_models.gbdt.tree.row_blocks import HeldOut
from refit_models.slots import SlotTensors
from refit_models.training.summaries import write_summaries

_SHARED_WITH_A_PARENT = ("label", "multiclass", "loss_derivatives", "link", "quantile", "huber_delta", "tweedie_power")
_OPPOSITE = {"increasing": "decreasing", "decreasing": "increasing"}
_MOST_POINTS = 200
_MOST_BARS = 20


def run_fn(fn_args: Any) -> None:
    """The Trainer's function. It fits the trees on every worker, and the chief writes the model."""
    training = TrainingContext(fn_args, GbdtConfig)
    parent, classes = _parent(training), len(training.plan.classes)
    config, blend = _settings(training, warm=parent is not None)
    curve: list[tuple[int, float, float | None]] = []

    def on_round(number: int, loss: float, validation_loss: float | None) -> None:
        curve.append((number, loss, validation_loss))
        progress.advance(number, None if config.early_stopping else config.trees, f"round {number}")

    train = LabelledSplit(training, *training.learnt_splits)
    validation = None if training.recipe else LabelledSplit(training, "validation")
    options: dict[str, Any] = {
        "parent": parent,
        "blend": blend,
        "checkpoints": training.checkpoint_dir,
        "validation_kind": _validation_kind(training.plan.table),
        "assess": functools.partial(_meet_goal, training) if needs_held_out_rows(training) else None,
    }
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
        return from_raw_scores(trees(slots), classes, ensemble.link) | leaves

    loss, blend = _loss_name(config, classes), ensemble.settings.get("blend")
    _write_summaries(training, curve)
    importances = [_importance_bars(ensemble.gains())] if ensemble.used_slots else []
    counts = {name: getattr(ensemble, name) for name in ("rounds", "attempted_trees", "finalized_trees")}
    training.finish(
        *serving_module(training, trees, head, ensemble.settings, ensemble.used_slots),
        chosen=counts | {name: value for name, value in ensemble.settings.items() if _is_chosen(config, name)},
        figures=(
            *([_learning_curve(curve, loss)] if curve else []),
            *importances,
            *([_blend_table(blend)] if blend else []),
        ),
    )


def _validation_kind(table: TableSpec) -> str:
    return "random" if table.random_validation else "later" if table.split.by == "time" else "chosen"


def _is_chosen(config: GbdtConfig, name: str) -> bool:
    """Whether the fit chose this value, so that the record lists it."""
    return name == "threshold" or getattr(config, name, None) is None


def _loss_name(config: GbdtConfig, classes: int) -> str:
    if config.has_custom_loss or classes:
        return "custom loss" if config.has_custom_loss else "log loss"
    return "squared error, halved," if config.objective.name == "squared" else config.objective.metric


def _write_summaries(training: TrainingContext[GbdtConfig], curve: list[tuple[int, float, float | None]]) -> None:
    points = [(number, {"train/loss": train, "validation/loss": validation}) for number, train, validation in curve]
    write_summaries(training.log_dir, points)


def _meet_goal(training: TrainingContext[GbdtConfig], held: HeldOut) -> dict[str, float]:
    """The threshold that meets the job's goal of precision or recall on the held-out rows."""
    probabilities = sigmoid(np.concatenate([-held.scores, held.scores])).T
    weights = np.ones(len(probabilities)) if held.weights is None else held.weights
    return meet_goal(training, held.labels[0], probabilities, weights)


def _settings(training: TrainingContext[GbdtConfig], warm: bool) -> tuple[GbdtConfig, list[dict[str, Any]]]:
    """The learner's settings, and any blend that a final fit repeats.

    A final fit takes the rounds that early stopping found, and more as it has more rows. A warm one stops early again:
    how many rounds to add depends on how new the rows are, and it has the newest.
    """
    config, recipe = training.config, training.recipe
    config = config.model_copy(update={"monotone": _constraints(config, training.plan.classes)})
    if not recipe:
        return config, []
    settled = {name: value for name, value in recipe.chosen.items() if name in TreeConfig.model_fields}
    config = config.model_copy(update=settled | {"tune_minutes": None})
    if warm or not config.early_stopping:
        return config, []
    if blend := recipe.chosen.get("blend"):
        return config, [member | {"rounds": round(member["rounds"] * recipe.growth)} for member in blend]
    rounds = round(recipe.chosen["rounds"] * recipe.growth)
    return config.model_copy(update={"early_stopping": False, "trees": max(1, min(rounds, config.trees or rounds))}), []


def _constraints(config: GbdtConfig, classes: tuple[str, ...]) -> dict[str, str] | None:
    """The monotone constraints for the trees, which score the later class. The job's are on the positive one."""
    if config.monotone and len(classes) == 2 and positive_index(config, classes) == 0:
        return {name: _OPPOSITE[direction] for name, direction in config.monotone.items()}
    return dict(config.monotone) if config.monotone else None


def _parent(training: TrainingContext[GbdtConfig]) -> Ensemble | None:
    """The champion's trees in today's slots and ids, if they can be continued."""
    parent = training.parent
    if parent is None:
        return None
    before = cast(GbdtConfig, parent.config)
    changed = [f"model.{key}" for key in _SHARED_WITH_A_PARENT if getattr(before, key) != getattr(training.config, key)]
    if (before.loss or "squared") != (training.config.loss or "squared"):
        changed.insert(0, "model.loss")
    if _constraints(before, parent.plan.classes) != _constraints(training.config, training.plan.classes):
        changed.append("model.positive" if before.monotone == training.config.monotone else "model.monotone")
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


def _learning_curve(curve: Sequence[tuple[int, float, float | None]], loss: str) -> ReportFigure:
    places = np.unique(np.linspace(0, len(curve) - 1, _MOST_POINTS).round().astype(int))
    rounds, train, validation = map(list, zip(*(curve[place] for place in places), strict=True))
    columns = {"round": rounds, "train": train} | ({} if None in validation else {"validation": validation})
    return ReportFigure(
        title="Learning curve", form="lines", columns=columns, caption=f"The mean {loss} after each round."
    )


def _blend_table(members: Sequence[Mapping[str, Any]]) -> ReportFigure:
    names = ("share", "max_depth", "oblivious", "l2", "random_thresholds", "category_penalty")
    columns = {name: [member.get(name) for member in members] for name in names}
    return ReportFigure(
        title="Blend",
        form="table",
        columns=columns | {"oblivious": ["yes" if member["oblivious"] else "no" for member in members]},
        caption="The model is the weighted mean of these ensembles. The learning curve is that of the first one tried.",
    )


def _importance_bars(gains: Mapping[str, float]) -> ReportFigure:
    names, total = list(gains)[:_MOST_BARS], sum(gains.values())
    return ReportFigure(
        title="Feature importance",
        form="bars",
        columns={"feature": [*names], "share of gain": [gains[name] / total for name in names]},
        caption=f"How much of the fall in training loss came from splits on each feature. The trees use {len(gains)}.",
    )
