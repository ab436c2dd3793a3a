"""Trains boosted trees."""

from typing import Any

from refit_components import progress
from refit_components.kinds.gbdt import GbdtConfig
from refit_components.kinds.tabular.export import from_raw_scores, serving_module
from refit_components.kinds.tabular.rows import LabelledSplit
from refit_components.training import Training
from refit_models.gbdt.boosting import fit
from refit_models.gbdt.export import EnsembleModule


def run_fn(fn_args: Any) -> None:
    training = Training(fn_args, GbdtConfig)
    classes = len(training.plan.classes)
    train, validation = (LabelledSplit(training, split).load() for split in ("train", "validation"))
    assert train

    def on_round(number: int, loss: float, validation_loss: float | None) -> None:
        progress.advance(number, None, f"round {number}")

    ensemble = fit(training.config, train, validation, classes=classes, on_round=on_round)
    ensemble.save(training.output.assets / "trees")
    trees = EnsembleModule(ensemble)
    training.finish(
        *serving_module(training, trees, lambda slots: from_raw_scores(trees(slots), classes), ensemble.used_slots)
    )
