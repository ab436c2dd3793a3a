"""Trains the Keras model that a job's `build` returns."""

from typing import Any

from refit_components.kinds.keras.config import KerasKindConfig
from refit_components.kinds.tabular.epochs import EpochTraining
from refit_components.kinds.tabular.train import serving_module
from refit_components.runtime import progress, user_code
from refit_components.training import TrainingContext
from refit_models.keras_model import warm_start
from refit_models.keras_model.train import train


def run_fn(fn_args: Any) -> None:
    """The Trainer's entry point. Every worker trains, and the chief writes the model and its learning curve."""
    training = TrainingContext(fn_args, KerasKindConfig)
    epochs, plan, parent = EpochTraining(training), training.plan, None
    if stored := epochs.parent():
        parent = warm_start.Parent.load(stored.assets, training.vocabularies, training.renumbering)
    result = train(
        epochs.config,
        user_code.resolve(training.config.build, "model.build"),
        plan.layout,
        epochs.train,
        epochs.validation,
        classes=len(plan.classes),
        checkpoints=training.checkpoint_dir,
        parent=parent,
        on_epoch=epochs.on_epoch,
        group=training.group,
    )
    module = result.module
    # Before the other workers return: each holds a shard of the validation rows, on which the threshold is chosen.
    met = epochs.threshold(module.predict)
    if not training.group.is_chief:
        return
    if result.cold_reason:
        training.start_cold(result.cold_reason)
    if result.network.model.compiled:
        progress.warn("model.build compiles its model, which has no effect: the job sets the loss and the optimizer.")
    warm_start.save(result.network, training.output.assets)
    chosen, curve = epochs.report(result.curve, result.best_epoch, result.batch_size)
    training.finish(*serving_module(training, module, module, met), chosen | met, (curve,))
