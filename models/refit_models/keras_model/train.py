"""From streams of rows and the user's function to a trained model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import keras

from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.keras_model.config import KerasConfig
from refit_models.keras_model.inputs import Encoding
from refit_models.keras_model.network import Build, KerasModule, KerasNetwork
from refit_models.keras_model.steps import KerasSteps
from refit_models.keras_model.warm_start import Parent
from refit_models.nn.loop import Epoch, TrainingLoop, default_batch_size
from refit_models.nn.shuffle import ShuffledRows
from refit_models.nn.statistics import SAMPLE_ROWS, compute_statistics
from refit_models.nn.steps import write_variables
from refit_models.nn.targets import Target
from refit_models.slots import LabelledRows, SlotLayout
from refit_models.training.checkpoints import Checkpointer, run_fingerprint

_CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class KerasResult:
    """A trained model, and how it came about."""

    network: KerasNetwork
    module: KerasModule
    curve: list[Epoch]
    best_epoch: int
    batch_size: int
    cold_reason: str | None


def train(
    config: KerasConfig,
    build: Build,
    layout: SlotLayout,
    chunks: Iterable[LabelledRows],
    validation: Iterable[LabelledRows],
    *,
    classes: int,
    checkpoints: Path,
    parent: Parent | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    group: Group = SINGLE_WORKER,
) -> KerasResult:
    """Builds the user's model and trains it.

    Args:
        build: The user's function. It is called a second time if `parent` turns out not to fit.
        chunks: The training rows, in any order. They are read once.
        validation: Rows that steer early stopping, read after each epoch. It may be empty.
        classes: How many classes there are, or 0 for regression.
        checkpoints: The folder in which training keeps its state, and from which it resumes.
        parent: A model to go on from, if its weights fit.
        on_epoch: Called after each epoch with its losses.
        group: The workers that train together. Each gives its shard of `chunks` and of `validation`.
    """
    with tempfile.TemporaryDirectory(prefix="refit-shuffle-") as folder:
        shuffled = ShuffledRows(chunks, layout, Path(folder), config.seed, group)
        statistics = compute_statistics(shuffled.blocks(0, SAMPLE_ROWS), layout, classes, config.objective)
        example = next(shuffled.blocks(0, 2)).slots
        scale = {"target_mean": statistics.target_mean, "target_scale": statistics.target_scale}
        target = Target(classes=classes, objective=config.objective, **scale)

        def new_network(start: Parent | None) -> KerasNetwork:
            keras.utils.set_random_seed(config.seed)
            encoding = Encoding.fit(layout, statistics, config.min_count, start.encoding if start else None)
            return KerasNetwork(build, encoding, start.target if start else target, example)

        # Whether the parent's weights fit shows only in a model that is built on the parent's ids.
        network = new_network(parent)
        cold_reason = parent.cold_reason(network) if parent else None
        if parent and parent.target.objective != target.objective:
            cold_reason = "model.loss has changed"
        if cold_reason:
            network = new_network(None)
        elif parent:
            parent.copy_weights_to(network)

        first_values = (weight.numpy() for weight in network.model.weights)
        fingerprint = run_fingerprint(f"{statistics.digest} {config.model_dump_json()}", first_values)
        path = checkpoints / f"keras-{fingerprint}.npz"
        checkpointer = Checkpointer(path, fingerprint, group, seconds=_CHECKPOINT_SECONDS)
        batch_size = config.batch_size or default_batch_size(statistics.rows)
        steps = KerasSteps(network, batch_size, config.sampling.prior_stddev, group)
        loop = TrainingLoop(steps, network.target, steps.read_tables(), config, statistics, checkpointer)
        loop.run(shuffled, validation, on_epoch)
        samples = {}
        if loop.samples_posterior:
            steps.freeze_embeddings(loop.best_weights)
            samples = loop.sample_posterior(shuffled)
        # The module copies the model's variables, which hold the last step's values until now.
        steps.write_tables(loop.best_tables)
        write_variables(steps.weights, loop.best_weights)
    module = KerasModule(network, samples)
    return KerasResult(network, module, loop.progress.curve, loop.progress.best_epoch, batch_size, cold_reason)
