"""Leaf weights and scores from the sums (G, H) of a node's channels, given as [..., channels, 2]."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.defaults import ResolvedTreeConfig


@dataclass(frozen=True)
class DiagonalNewton:
    """Each output alone: weight = −G′ / (H + l2), with G′ = sign(G) · max(|G| − l1, 0)."""

    outputs: int
    l1: float
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs

    def weights(self, sums: np.ndarray) -> np.ndarray:
        gradients, hessians = sums[..., 0], sums[..., 1]
        if self.l1:
            gradients = gradients - np.clip(gradients, -self.l1, self.l1)
        is_heavy_enough = hessians > self.min_node_weight
        return np.divide(-gradients, hessians + self.l2, out=np.zeros(gradients.shape), where=is_heavy_enough)


@dataclass(frozen=True)
class FullNewton:
    """Weights = −(H + l2 · I)⁻¹ G. The channels after the outputs hold H above its diagonal."""

    outputs: int
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs * (self.outputs + 1) // 2

    def weights(self, sums: np.ndarray) -> np.ndarray:
        outputs = self.outputs
        gradients = sums[..., :outputs, :1]  # [..., outputs, 1]
        diagonal, above_diagonal = sums[..., :outputs, 1], sums[..., outputs:, 1]
        trace = diagonal.sum(-1, keepdims=True)
        # The hessian of softmax is singular, so without l2 it needs a ridge above the rounding error.
        ridge = np.maximum(self.l2, 1e-5 * trace + 1e-30)
        i, j = np.triu_indices(outputs, 1)
        hessians = np.empty((*sums.shape[:-2], outputs, outputs))
        hessians[..., i, j] = hessians[..., j, i] = above_diagonal
        hessians[..., range(outputs), range(outputs)] = diagonal + ridge
        steps = -np.linalg.solve(hessians, gradients)[..., 0]  # [..., outputs]
        return np.where(trace > self.min_node_weight, steps, 0)

    def scores(self, sums: np.ndarray) -> np.ndarray:
        """Gᵀ (H + l2 · I)⁻¹ G."""
        return -(self.weights(sums) * sums[..., : self.outputs, 0]).sum(-1)


def leaf_rule(config: ResolvedTreeConfig, outputs: int) -> DiagonalNewton | FullNewton:
    if outputs == 1 or config.multiclass == "tree_per_class":
        return DiagonalNewton(1, config.l1, config.l2, config.min_node_weight)
    if config.multiclass == "diagonal_hessian":
        return DiagonalNewton(outputs, 0.0, config.l2, config.min_node_weight)
    return FullNewton(outputs, config.l2, config.min_node_weight)
