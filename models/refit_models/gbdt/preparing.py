"""From settings and rows to what boosting works on: a loss, features and blocks."""

import math

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt import custom_losses, losses
from refit_models.gbdt.batches import Placed, pieces
from refit_models.gbdt.binned import BinLayout, bin_rows
from refit_models.gbdt.binning import choose_features
from refit_models.gbdt.blocks import Block, Table
from refit_models.gbdt.booster import Setup
from refit_models.gbdt.continuing import inherit
from refit_models.gbdt.defaults import Settled
from refit_models.gbdt.encoding import Encoder
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.kernels import Workers
from refit_models.gbdt.newton import leaf_rule
from refit_models.gbdt.statistics import examples_at
from refit_models.gbdt.storage import Storage
from refit_models.gbdt.surveying import Survey
from refit_models.group import Group
from refit_models.slots import LabelledRows

_MOST_BLOCK_ROWS = 2**20
_MOST_BLOCKS = 4096


def set_up(config: Settled, found: Survey, classes: int, parent: Ensemble | None, group: Group) -> Setup:
    sample, label_columns = found.sample, math.prod(found.sample.labels.shape[1:])
    outputs = label_columns if classes == 0 else 1 if classes == 2 else classes
    workers = Workers(config.threads)
    features, present = choose_features(sample.slots, config, workers, group, found.places)
    inherited, bias = [], None
    if parent is not None:
        _check_parent(parent, sample, outputs, leaf_rule(config, outputs).outputs)
        cap = config.max_total_trees
        kept = parent.split_rounds()[: max(cap - config.trees, cap // 2)]  # any first rounds are a model too
        parent = Ensemble.of(parent.layout, parent.features, kept, parent.bias, 0)
        features, present, parent = inherit(parent, features, present)
        inherited, bias = parent.split_rounds(), parent.bias
        config = config.model_copy(update={"trees": min(config.trees, cap - len(kept))})
    layout = BinLayout(features, present)
    return Setup(
        config, _loss(config, classes), outputs, label_columns, features, layout, workers, group, inherited, bias
    )


def _check_parent(parent: Ensemble, sample: LabelledRows, outputs: int, leaf_width: int) -> None:
    if parent.layout.names != sample.slots.layout.names:
        raise InputError("The earlier trees have other slots than these rows. Pass them through `renumber` first.")
    if len(parent.bias) != outputs or (len(parent.forest) and parent.forest.values.shape[1] != leaf_width):
        raise InputError("The earlier trees have other outputs, or another `multiclass` strategy. Train afresh.")


def _loss(config: Settled, classes: int) -> losses.Loss:
    standard: losses.Loss = (
        losses.Squared() if classes == 0 else losses.Logistic() if classes == 2 else losses.Softmax()
    )
    if config.loss:
        return custom_losses.Differentiated(custom_losses.resolve(config.loss, "loss"))
    if config.loss_derivatives:
        return custom_losses.GivenDerivatives(
            custom_losses.resolve(config.loss_derivatives, "loss_derivatives"), standard
        )
    return standard


class BlockMaker:
    """Bins tables into blocks. Half of `memory_mb` goes to blocks, and the rest to the raw rows of one."""

    def __init__(self, setup: Setup, sample: LabelledRows, rows: int) -> None:
        config, slots = setup.config, sample.slots
        self._setup, self._encoder = setup, Encoder(setup.features, slots.layout)
        self._channels = max(setup.outputs, leaf_rule(config, setup.outputs).channels)
        self._storage = Storage(config.memory_mb * 2**19)
        entries = sum(len(slot.ids) + len(slots) for slot in slots.sparse_floats + slots.sparse_ints)
        row_bytes = 8 * (slots.dense.size + entries) / max(len(slots), 1) + 16 * self._channels
        layer_rows = min(examples_at(config, depth) for depth in range(config.max_depth))
        most = min(_MOST_BLOCK_ROWS, config.memory_mb * 2**19 / row_bytes, layer_rows / setup.group.size)
        self._rows = int(max(most, rows / setup.group.size / _MOST_BLOCKS, 1))

    def __call__(self, table: Placed) -> Table:
        return Table.of([self._block(*piece) for piece in pieces(table, self._rows)], self._setup.group)

    def _block(self, first: int, rows: LabelledRows) -> Block:
        setup, zeros = self._setup, self._storage.zeros
        binned = bin_rows(rows.slots, self._encoder, setup.layout, setup.workers, zeros)
        labels = zeros((rows.labels.size // len(rows), len(rows)), np.float32)
        labels[:] = rows.labels.T
        weights = None
        if rows.weights is not None:
            weights = zeros((len(rows),), np.float32)
            weights[:] = rows.weights
        return Block(first, binned, labels, weights, setup.outputs, self._channels, setup.workers, zeros)
