"""From streams of rows and the user's function to a trained model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from refit_models.core.distributed.group import SINGLE_WORKER, Group
from refit_models.embedding.model import Target
from refit_models.embedding.steps import write_variables
from refit_models.embedding.training import SAMPLE_ROWS, default_batch_size
from refit_models.keras_model.config import KerasConfig
from refit_models.keras_model.inputs import Encoding
from refit_models.keras_model.network import Build, KerasModule, KerasNetwork
from refit_models.keras_model.steps import KerasSteps
from refit_models.keras_model.warm_start import Parent
from refit_models.nn.loop import EmbeddingTrainingLoop, Epoch, sample_posterior
from refit_models.nn.shuffle import ShuffledRows
from refit_models.nn.statistics import compute_statistics
from refit_models.slots import LabelledRows, SlotLayout
from refit_models.training.checkpoints import Checkpointer, run_fingerprint

_CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class KerasResult:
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
    """The arguments are those of `embedding.train`. `checkpoints` is a folder."""
    with tempfile.TemporaryDirectory(prefix="refit-shuffle-") as folder:
        shuffled = ShuffledRows(chunks, layout, Path(folder), config.seed, group)
        statistics = compute_statistics(shuffled.blocks(0, SAMPLE_ROWS), layout, classes, config.objective)
        example = next(shuffled.blocks(0, 2)).slots
        scale = {"target_mean": statistics.target_mean, "target_scale": statistics.target_scale}
        target = Target(classes=classes, objective=config.objective, **scale)

        def built(start: Parent | None) -> KerasNetwork:
            keras.utils.set_random_seed(config.seed)
            encoding = Encoding.of(layout, statistics, config.min_count, start.encoding if start else None)
            return KerasNetwork(build, encoding, start.target if start else target, example)

        network = built(parent)
        cold_reason = parent.cold_reason(network) if parent else None
        if parent and parent.target.objective != target.objective:
            cold_reason = "model.loss has changed"
        if cold_reason:
            network = built(None)
        elif parent:
            parent.hand_down(network)

        first_values = (weight.numpy() for weight in network.model.weights)
        fingerprint = run_fingerprint(f"{statistics.digest} {config.model_dump_json()}", first_values)
        path = checkpoints / f"keras-{fingerprint}.npz"
        checkpointer = Checkpointer(path, fingerprint, group, seconds=_CHECKPOINT_SECONDS)
        batch_size, settings = config.batch_size or default_batch_size(statistics.rows), config.for_the_loop
        steps = KerasSteps(network, batch_size, config.sampling.prior_stddev, group)
        shared = settings, statistics, batch_size, tf.distribute.get_strategy()
        loop = EmbeddingTrainingLoop(steps, network.target, steps.read_tables(), *shared, checkpointer)
        loop.run(shuffled, validation, on_epoch)
        samples = {}
        if settings.samples_posterior:
            steps.freeze_embeddings(loop.best_weights)
            samples = sample_posterior(steps, shuffled, *shared, loop)
        steps.write_tables(loop.best_tables)
        write_variables(steps.weights, loop.best_weights)
    module = KerasModule(network, samples)
    return KerasResult(network, module, loop.progress.curve, loop.progress.best_epoch, batch_size, cold_reason)
