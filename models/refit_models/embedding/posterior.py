"""Thinned samples of the dense weights, given the tables."""

import itertools
import math

import keras
import numpy as np
import tensorflow as tf

from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.model import Arrays
from refit_models.embedding.shuffling import ShuffledRows
from refit_models.embedding.steps import Steps, read
from refit_models.embedding.survey import Survey
from refit_models.errors import InputError
from refit_models.optimizers import SGLD, VariationalSGD


def sample_posterior(
    steps: Steps,
    rows: ShuffledRows,
    config: EmbeddingConfig,
    survey: Survey,
    batch_size: int,
    strategy: tf.distribute.Strategy,
    noise: float,
) -> Arrays:
    """Walks on from the weights in `steps`. The tables stay as they are, since all samples must share them."""
    sampling = config.sampling
    with strategy.scope():
        optimizer = _sampler(config, survey.rows, batch_size)
        optimizer.build(list(steps.weights.values()))
    run = steps.sampler(optimizer, survey.rows, survey.mean_weight, noise)
    block_size = batch_size * min(sampling.thinning, 25)
    blocks = (block for epoch in itertools.count(config.epochs + 1) for block in rows.blocks(epoch, block_size))
    samples: list[Arrays] = []
    taken, due = 0, sampling.burnin + sampling.thinning
    while len(samples) < sampling.samples:
        block = next(blocks)
        if not math.isfinite(run(block)):
            raise InputError(f"`{config.optimizer}` diverged. Lower `sampling.learning_rate`.")
        taken += math.ceil(len(block) / batch_size)
        if taken >= due:
            samples.append(read(steps.weights))
            due = taken + sampling.thinning
    return {name: np.stack([sample[name] for sample in samples]) for name in steps.weights}


def _sampler(config: EmbeddingConfig, rows: int, batch_size: int) -> keras.optimizers.Optimizer:
    rate, burnin = config.sampling.learning_rate, config.sampling.burnin
    if config.optimizer == "sgld":
        return SGLD(2 * (rate or 0.0005) / rows, num_pseudo_batches=rows, burnin=burnin, seed=config.seed)
    return VariationalSGD(batch_size, rows, rate or 0.02, burnin=burnin)
