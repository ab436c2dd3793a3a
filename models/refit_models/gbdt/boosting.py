"""Boosting."""

from collections.abc import Callable

import numpy as np

from refit_models.gbdt import losses
from refit_models.gbdt.binned import BinLayout, bin_rows
from refit_models.gbdt.binning import choose_features
from refit_models.gbdt.blocks import Block
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.encoding import Encoder
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.forest import Forest
from refit_models.gbdt.growing import Grower
from refit_models.gbdt.histograms import Histograms
from refit_models.gbdt.kernels import Workers
from refit_models.gbdt.newton import leaf_rule
from refit_models.gbdt.sampling import FeatureSampler
from refit_models.gbdt.splits import SplitFinder
from refit_models.gbdt.statistics import SameRows
from refit_models.slots import LabelledRows


def fit(
    config: TreeConfig,
    train: LabelledRows,
    validation: LabelledRows | None,
    *,
    classes: int,
    on_round: Callable[[int, float, float | None], None] | None = None,
) -> Ensemble:
    workers = Workers(config.threads)
    loss = losses.Squared() if classes == 0 else losses.Logistic() if classes == 2 else losses.Softmax()
    outputs = classes if classes > 2 else 1
    rule = leaf_rule(config, outputs)
    sample = train.slots if len(train) <= 200_000 else train.slots.take(np.arange(0, len(train), len(train) // 100_000))
    features, present = choose_features(sample, config, workers)
    layout, encoder = BinLayout(features, present), Encoder(features, train.slots.layout)

    def block(rows: LabelledRows) -> Block:
        labels = rows.labels.astype(np.float32)[None]
        binned = bin_rows(rows.slots, encoder, layout, workers)
        return Block(binned, labels, rows.weights, outputs, outputs, workers, np.zeros)

    blocks = [block(train)] + ([block(validation)] if validation else [])
    bias = loss.best_constant(blocks[0].labels, train.weights, outputs).astype(np.float32)
    for each in blocks:
        each.restart(bias)
    rounds: list[Forest] = []
    statistics = SameRows(blocks[:1], loss, rounds, rule.channels, Histograms(layout.bins, workers), config)
    finder = SplitFinder(layout, rule, config, workers)
    grower = Grower(statistics, finder, FeatureSampler(features, config), rule, outputs, outputs, config)
    best, least = 0, np.inf
    for index in range(config.trees):
        rounds.append(grower.grow([], np.random.default_rng([config.seed, index])))
        for each in blocks:
            each.catch_up(rounds)
        held = blocks[1].total_loss(loss) / blocks[1].weight if validation else None
        if on_round:
            on_round(index + 1, blocks[0].total_loss(loss) / blocks[0].weight, held)
        if held is None or not config.early_stopping or held < least:
            best, least = index + 1, held or 0
        if index + 1 - best >= config.patience:
            break
    return Ensemble.of(train.slots.layout, features, rounds[:best], bias, len(rounds) * outputs)
