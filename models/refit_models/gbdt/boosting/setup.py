"""The setup of a fit, which turns settings and rows into what boosting works on: a loss, features and blocks."""

import difflib
import math

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import Group
from refit_models.gbdt.boosting.booster import BoostingSetup
from refit_models.gbdt.boosting.warm_start import merge_features
from refit_models.gbdt.custom_losses import custom_loss
from refit_models.gbdt.data.batches import PositionedBatches, rebatch
from refit_models.gbdt.data.binned_rows import BinLayout, SpillingAllocator, allocate_copy, bin_rows
from refit_models.gbdt.data.binning import choose_features
from refit_models.gbdt.data.encoder import BinEncoder
from refit_models.gbdt.data.profile import TableProfile
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.losses import BoostingLoss, DevianceLoss, LogisticLoss, ResidualLoss, SoftmaxLoss, SquaredLoss
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree.histogram_sources import examples_at_depth
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import BlockTable, RowBlock
from refit_models.slots import LabelledRows, SlotLayout

_MOST_BLOCK_ROWS = 2**20
_USUAL_ROW_BYTES = 256  # a block of narrower rows may have more, so that it too keeps the threads busy
_MOST_BLOCKS = 4096


def set_up(
    config: ResolvedTreeConfig, profile: TableProfile, classes: int, parent: Ensemble | None, group: Group
) -> BoostingSetup:
    """Chooses the loss and the features from the profile's sample, and takes over the trees of any parent."""
    sample, label_columns = profile.sample, math.prod(profile.sample.labels.shape[1:])
    if classes == 0:
        outputs = label_columns
    elif classes == 2:
        outputs = 1
    else:
        outputs = classes
    signs = _monotone_signs(config, sample.slots.layout, classes, outputs)
    thread_pool = ThreadPool(config.threads)
    features, present = choose_features(sample.slots, config, thread_pool, group, profile.places)
    parent_rounds, bias = [], None
    if parent is not None:
        _check_parent(parent, config, sample, outputs)
        # The parent's latest rounds make room for the new ones, but it keeps half of the cap.
        cap = config.max_total_trees
        kept = parent.split_rounds()[: max(cap - config.trees, cap // 2)]  # any first rounds are a model too
        parent = Ensemble.of(parent.layout, parent.features, kept, parent.bias, 0)
        features, present, parent = merge_features(parent, features, present)
        parent_rounds, bias = parent.split_rounds(), parent.bias
        config = config.model_copy(update={"trees": min(config.trees, cap - len(kept))})
    layout = BinLayout(features, present, sum(profile.counts))
    return BoostingSetup(
        config,
        _loss(config, classes, sample, group),
        outputs,
        label_columns,
        features,
        signs[features.slots],
        layout,
        thread_pool,
        group,
        parent_rounds,
        bias,
    )


def _check_parent(parent: Ensemble, config: ResolvedTreeConfig, sample: LabelledRows, outputs: int) -> None:
    """Raises InputError if new trees with these settings cannot be added to the parent's."""
    leaf_width = leaf_rule(config, outputs).outputs
    if parent.layout.names != sample.slots.layout.names:
        raise InputError("The earlier trees have other slots than these rows. Pass them through `renumber` first.")
    if len(parent.bias) != outputs or (len(parent.forest) and parent.forest.values.shape[1] != leaf_width):
        raise InputError("The earlier trees have other outputs, or another `multiclass` strategy. Train afresh.")
    if parent.link != config.regression_link:
        raise InputError("The earlier trees have a loss with another link. Train afresh.")
    if not (config.monotone or {}).items() <= parent.monotone.items():
        raise InputError("The earlier trees were grown without these monotone constraints. Train afresh.")


def _monotone_signs(config: ResolvedTreeConfig, layout: SlotLayout, classes: int, outputs: int) -> np.ndarray:
    """For each slot, as int8: +1 if the prediction must rise with it, −1 if it must fall, and otherwise 0."""
    signs = np.zeros(len(layout.names), np.int8)
    numbers = [*layout.dense, *(slot.name for slot in layout.sparse_floats if not slot.multivalued and slot.size == 1)]
    for name, direction in (config.monotone or {}).items():
        if classes > 2:
            raise InputError(f"monotone needs a regression or two classes, and the label has {classes}.")
        if leaf_rule(config, outputs).outputs > 1:
            raise InputError("monotone needs a tree for each output. Set multiclass: tree_per_class.")
        if name not in numbers:
            nearest = [] if name in layout.names else difflib.get_close_matches(name, numbers, 1)
            remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Those are {numbers[:20]}."
            remedy += "" if name in layout.names else " An excluded column is no feature."
            raise InputError(f"monotone names {name!r}, which is not a feature that holds a number. {remedy}")
        signs[layout.names.index(name)] = 1 if direction == "increasing" else -1
    return signs


def _loss(config: ResolvedTreeConfig, classes: int, sample: LabelledRows, group: Group) -> BoostingLoss:
    """The loss that the settings and the task ask for. Some take their scale from the sample's labels."""
    if classes and (config.loss_name or config.link):
        setting = f"loss: {config.loss_name}" if config.loss_name else "link"
        raise InputError(f"`{setting}` is for a regression, and the label has classes. Leave it out.")
    if config.has_custom_loss:
        return custom_loss(config, classes)
    if classes:
        return LogisticLoss() if classes == 2 else SoftmaxLoss()
    if config.objective.name == "squared":
        return SquaredLoss()
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    table = np.concatenate(group.all_gather(np.column_stack([sample.labels, weights]).astype(np.float32))).T
    table = table[:, np.lexsort(table)]  # so that no sum depends on which worker holds a row
    return (DevianceLoss if config.objective.power else ResidualLoss)(config.objective, table[:-1], table[-1])


class BlockMaker:
    """Bins tables into blocks. Half of `memory_mb` goes to blocks, and the rest to the raw rows of one."""

    def __init__(self, setup: BoostingSetup, sample: LabelledRows, rows: int) -> None:
        config, slots = setup.config, sample.slots
        self._setup, self._encoder = setup, BinEncoder(setup.features, slots.layout)
        self._channels = max(setup.outputs, leaf_rule(config, setup.outputs).channels)
        half_memory = config.memory_mb * 2**20 // 2
        self._allocator = SpillingAllocator(half_memory)
        entries = sum(len(slot.ids) + len(slots) for slot in slots.sparse_floats + slots.sparse_ints)
        row_bytes = 8 * (slots.dense.size + entries) / max(len(slots), 1) + 16 * self._channels
        # A level takes whole blocks, so none should be larger than `examples_per_layer`.
        layer_rows = min(examples_at_depth(config, depth) for depth in range(config.max_depth))
        own_rows = rows / setup.group.size
        # Raw rows take several times the memory of their codes, so a shard that is cut at all is cut finer.
        largest = _MOST_BLOCK_ROWS * max(1, _USUAL_ROW_BYTES / row_bytes)
        block_rows = largest if own_rows <= largest else max(own_rows / 16, largest / 4)
        most_rows = min(block_rows, largest, half_memory / row_bytes, layer_rows / setup.group.size)
        fewest_rows = own_rows / _MOST_BLOCKS
        self._rows = int(max(most_rows, fewest_rows, 1))

    def __call__(self, table: PositionedBatches) -> BlockTable:
        return BlockTable.of(
            [self._block(first, batch) for first, batch in rebatch(table, self._rows)], self._setup.group
        )

    def _block(self, first: int, rows: LabelledRows) -> RowBlock:
        setup, zeros = self._setup, self._allocator.zeros
        binned = bin_rows(rows.slots, self._encoder, setup.layout, setup.thread_pool, zeros)
        labels = allocate_copy(rows.labels.reshape(len(rows), -1).T, np.float32, zeros)  # [columns, rows]
        weights = None if rows.weights is None else allocate_copy(rows.weights, np.float32, zeros)
        keys = None if rows.keys is None else allocate_copy(rows.keys, np.uint64, zeros)
        return RowBlock(first, binned, labels, weights, keys, setup.outputs, self._channels, setup.thread_pool, zeros)
