"""Leaf weights and scores from the sums (G, H) of a node's channels, given as [..., channels, 2]."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.defaults import Settled


@dataclass(frozen=True)
class Diagonal:
    """Each output alone: weight = −G′ / (H + l2), with G′ = sign(G) · max(|G| − l1, 0)."""

    outputs: int
    l1: float
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs

    def weights(self, sums: np.ndarray) -> np.ndarray:
        g, h = sums[..., 0], sums[..., 1]
        if self.l1:
            g = g - np.clip(g, -self.l1, self.l1)
        return np.divide(-g, h + self.l2, out=np.zeros(g.shape), where=h > self.min_node_weight)


@dataclass(frozen=True)
class Full:
    """Weights = −(H + l2 · I)⁻¹ G. The channels after the outputs hold H above its diagonal."""

    outputs: int
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs * (self.outputs + 1) // 2

    def weights(self, sums: np.ndarray) -> np.ndarray:
        k = self.outputs
        i, j = np.triu_indices(k, 1)
        trace = sums[..., :k, 1].sum(-1, keepdims=True)
        hessians = np.empty((*sums.shape[:-2], k, k))
        hessians[..., i, j] = hessians[..., j, i] = sums[..., k:, 1]
        # The hessian of softmax is singular, so without l2 it needs a ridge above the rounding error.
        hessians[..., range(k), range(k)] = sums[..., :k, 1] + np.maximum(self.l2, 1e-5 * trace + 1e-30)
        return np.where(trace > self.min_node_weight, -np.linalg.solve(hessians, sums[..., :k, :1])[..., 0], 0)

    def scores(self, sums: np.ndarray) -> np.ndarray:
        """Gᵀ (H + l2 · I)⁻¹ G."""
        return -(self.weights(sums) * sums[..., : self.outputs, 0]).sum(-1)


def leaf_rule(config: Settled, outputs: int) -> Diagonal | Full:
    if outputs == 1 or config.multiclass == "tree_per_class":
        return Diagonal(1, config.l1, config.l2, config.min_node_weight)
    if config.multiclass == "diagonal_hessian":
        return Diagonal(outputs, 0.0, config.l2, config.min_node_weight)
    return Full(outputs, config.l2, config.min_node_weight)
