"""A blend: the weighted mean of the raw scores of ensembles with different settings, which err in different ways."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.gbdt.losses.standard import BoostingLoss
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.row_blocks import HeldOut

_PICKS = 6


def choose_shares(candidates: Sequence[HeldOut], loss: BoostingLoss, group: Group) -> np.ndarray:
    """Picks, again and again, the candidate that most improves the mean of those picked (Caruana et al. 2004).

    The shares are coarse, so they follow little of the held-out rows' noise.
    """
    counts, total = np.zeros(len(candidates)), np.zeros_like(candidates[0].scores)
    for picked in range(1, _PICKS + 1):
        means = (one._replace(scores=(total + one.scores) / picked) for one in candidates)
        losses = group.all_reduce(np.array([mean.total_loss(loss)[0] for mean in means]))
        best = int(losses.astype(np.float32).argmin())  # rounded, or ties would fall by the number of workers
        counts[best] += 1
        total += candidates[best].scores
    return counts / _PICKS


def mean_of_folds(trees: Forest, outputs: int, folds: int) -> Forest:
    """A round of trees that grew side by side, as a round of their mean."""
    return dataclasses.replace(trees, outputs=trees.outputs % np.int32(outputs)).scaled(1 / folds)


def blended_rounds(members: Sequence[Sequence[Forest]], shares: Sequence[float]) -> list[Forest]:
    """Round i has each member's round i, so that the first rounds of a blend are a model too."""
    scaled = ([trees.scaled(share) for trees in rounds] for rounds, share in zip(members, shares, strict=True))
    return [Forest.concatenate(trees) for trees in itertools.zip_longest(*scaled, fillvalue=Forest.empty())]
