"""Thinned samples of the dense weights, given the tables."""

import itertools
import math

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.training.loop import EmbeddingTrainingLoop
from refit_models.embedding.training.shuffling import ShuffledRows
from refit_models.embedding.training.statistics import EmbeddingStatistics
from refit_models.embedding.training.steps import Steps, read_variables, write_variables
from refit_models.optimizers import SGLD, VariationalSGD
from refit_models.training.arrays import Arrays


def sample_posterior(
    steps: Steps,
    rows: ShuffledRows,
    config: EmbeddingConfig,
    statistics: EmbeddingStatistics,
    batch_size: int,
    strategy: tf.distribute.Strategy,
    loop: EmbeddingTrainingLoop,
) -> Arrays:
    """Runs a chain from the best epoch of `loop`. The tables are frozen, since all samples must share them."""
    sampling = config.sampling
    steps.write_tables(loop.best_tables)
    write_variables(steps.weights, loop.best_weights)
    # Twice the squared loss is the variance of the residuals, and twice another loss its dispersion.
    noise = 1.0 if len(statistics.class_shares) else max(2 * (loop.progress.best_loss or 0), 1e-3)
    with strategy.scope():
        optimizer = _sampler(config, statistics.rows, batch_size)
        optimizer.build(list(steps.weights.values()))
    run = steps.sampling_runner(optimizer, statistics.rows, statistics.mean_weight, noise)
    block_size = batch_size * min(sampling.thinning, 25)
    blocks = (block for epoch in itertools.count(config.epochs + 1) for block in rows.blocks(epoch, block_size))
    samples: list[Arrays] = []
    steps_taken, next_sample_at = 0, sampling.burnin + sampling.thinning
    while len(samples) < sampling.samples:
        block = next(blocks)
        if not math.isfinite(run(block)):
            raise InputError(f"`{config.optimizer}` diverged. Lower `sampling.learning_rate`.")
        steps_taken += math.ceil(len(block) / batch_size)
        if steps_taken >= next_sample_at:
            samples.append(read_variables(steps.weights))
            next_sample_at = steps_taken + sampling.thinning
    return {name: np.stack([sample[name] for sample in samples]) for name in steps.weights}


def _sampler(config: EmbeddingConfig, rows: int, batch_size: int) -> keras.optimizers.Optimizer:
    rate, burnin = config.sampling.learning_rate, config.sampling.burnin
    if config.optimizer == "sgld":
        return SGLD(2 * (rate or 0.0005) / rows, num_pseudo_batches=rows, burnin=burnin, seed=config.seed)
    return VariationalSGD(batch_size, rows, rate or 0.02, burnin=burnin)
