"""The wide part of a regression, solved as a ridge regression. Its weights are the *main effects* of the columns.

Gradient steps overfit an id with few rows before they have fitted one with many. A ridge regression does not, and with
a penalty for each column that the rows themselves choose, it is the best linear predictor of a mixed model.
"""

from collections.abc import Iterable

import numpy as np

from refit_models.core.group import Group
from refit_models.embedding.model import WIDE, EmbeddingModel, rows_of
from refit_models.slots import LabelledRows

_MOST_CELLS = 20_000_000  # rows × columns, which are held in memory
_SWEEPS = 25


def can_solve(model: EmbeddingModel, rows: int) -> bool:
    """Says whether the wide part can be solved for: the loss is squared, and every table's column is a category."""
    network, layout = model.architecture, model.architecture.layout
    categories = [slot for slot in layout.sparse_ints if not slot.multivalued]
    is_squared = not network.classes and network.objective.name == "squared" and not network.spec.clipping_limit
    return is_squared and 0 < len(categories) == len(network.embedded) and rows * len(categories) <= _MOST_CELLS


def solve_main_effects(
    model: EmbeddingModel, blocks: Iterable[LabelledRows], shard: Iterable[LabelledRows], group: Group
) -> float:
    """Writes the model's wide table, and returns the bias that goes with it.

    It learns `blocks`, which every worker has, and each worker's `shard` of further rows.
    """
    network, names = model.architecture, [slot.name for slot in model.architecture.layout.sparse_ints]
    tables = {feature.name: feature.table for feature in network.embedded}
    row_of_id = [rows_of(model.slot_keys[name], model.table_keys[tables[name].name]) for name in names]

    def arrays(chunks: Iterable[LabelledRows]) -> list[np.ndarray]:
        """The levels [rows, columns], in which 0 is a gap and a table's rows follow; the labels; the weights."""
        parts = [(np.zeros((0, len(names)), np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))]
        for chunk in chunks:
            levels = np.zeros((len(chunk), len(names)), np.int32)
            for own, rows, entries in zip(levels.T, row_of_id, chunk.slots.sparse_ints, strict=True):
                own[np.diff(entries.offsets) > 0] = 1 + rows[entries.ids]
            weights = np.ones(len(chunk), np.float32) if chunk.weights is None else chunk.weights
            parts.append((levels, chunk.labels.astype(np.float32), weights))
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    pairs = zip(arrays(blocks), arrays(shard), strict=True)
    levels, labels, weights = (np.concatenate([shared, *group.all_gather(own)]) for shared, own in pairs)
    targets = (labels.astype(np.float64) - network.target_mean) / network.target_scale
    sizes = [1 + tables[name].vocabulary_size for name in names]
    bias, effects = _backfit(levels.T.copy(), sizes, targets, weights / weights.mean(dtype=np.float64))
    for name, effect in zip(names, effects, strict=True):
        model.tables[network.spec.tables[WIDE].table_name][network.wide_rows[name], 0] = effect[1:]
    return bias


def _backfit(
    levels: np.ndarray, sizes: list[int], targets: np.ndarray, weights: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Fits the bias and each column's effects by backfitting, which solves for one column at a time.

    A level's effect is Σ residuals / (n + λ), with λ = noise variance / effects' variance. Both variances follow
    MacKay's (1992) updates, in which a level counts as n / (n + λ) parameters.

    Args:
        levels: `[columns, rows]`. Level 0 is a gap, whose effect stays 0.
        sizes: Each column's number of levels.
        targets: `[rows]`, the scaled labels.
        weights: `[rows]`, with a mean of 1.
    """
    counts = [np.bincount(own, weights, size) * (np.arange(size) > 0) for own, size in zip(levels, sizes, strict=True)]
    effects, penalties = [np.zeros(size) for size in sizes], np.full(len(sizes), 10.0)
    bias, residuals = 0.0, targets.copy()
    for _ in range(_SWEEPS):
        bias += (shift := np.average(residuals, weights=weights))
        residuals -= shift
        for own, count, effect, penalty in zip(levels, counts, effects, penalties, strict=True):
            # Each level's sum of residuals, with this column's present effect added back.
            sums = np.bincount(own, weights * residuals, len(count)) * (count > 0) + count * effect
            change = sums / (count + penalty) - effect
            effect += change
            residuals -= change[own]
        parameters = np.array(
            [(count / (count + penalty)).sum() for count, penalty in zip(counts, penalties, strict=True)]
        )
        # The residuals' variance, over the degrees of freedom that the effects have left.
        noise = weights @ residuals**2 / max(len(targets) - parameters.sum(), 1)
        squares = np.array([effect @ effect for effect in effects])
        penalties = np.clip(noise * parameters / np.maximum(squares, 1e-12), 0.1, 1e6)
    return bias, effects
