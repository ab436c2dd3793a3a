"""The value and the score of a node, from the sums G and H of its rows' gradients and hessians.

To second order, adding w to the rows' scores changes the regularized loss by Gw + l1 · |w| + ½(H + l2)w². The *weight*
is the w that makes this least, which is a Newton step, and the *score* is twice the fall that it brings. Arrays of sums
are [..., channels, 2].
"""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.parallel import kernel


@dataclass(frozen=True)
class DiagonalNewton:
    """The Newton step of each output by itself: weight = −G′ / (H + l2), with G′ = sign(G) · max(|G| − l1, 0)."""

    outputs: int
    l1: float
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs

    def weights(self, sums: np.ndarray) -> np.ndarray:
        """[nodes, outputs], from the sums [nodes, channels, 2]."""
        steps = np.empty(sums.shape[:2])
        newton_steps(sums, self.l1, self.l2, self.min_node_weight, 1.0, steps)
        return steps


@dataclass(frozen=True)
class FullNewton:
    """The Newton step of all outputs together: weights = −(H + l2 · I)⁻¹ G.

    The channels after the outputs' own hold H above its diagonal.
    """

    outputs: int
    l2: float
    min_node_weight: float

    @property
    def channels(self) -> int:
        return self.outputs * (self.outputs + 1) // 2

    def weights(self, sums: np.ndarray) -> np.ndarray:
        """[..., outputs], from the sums [..., channels, 2]."""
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
    """The rule that `multiclass` asks for. Its `outputs` are those of one tree."""
    if outputs == 1 or config.multiclass == "tree_per_class":
        return DiagonalNewton(1, config.l1, config.l2, config.min_node_weight)
    if config.multiclass == "diagonal_hessian":
        return DiagonalNewton(outputs, 0.0, config.l2, config.min_node_weight)
    return FullNewton(outputs, config.l2, config.min_node_weight)


@kernel
def _newton_step(sum_gradients: float, sum_hessians: float, l1: float, l2: float, min_node_weight: float) -> float:
    shrunk = sum_gradients - min(max(sum_gradients, -l1), l1)
    return -shrunk / (sum_hessians + l2) if sum_hessians > min_node_weight else 0.0


@kernel
def newton_steps(
    sums: np.ndarray, l1: float, l2: float, min_node_weight: float, factor: float, steps: np.ndarray
) -> None:
    """Writes the weights of `DiagonalNewton`, times `factor`, to `steps` [nodes, outputs]."""
    for node in range(len(steps)):
        for k in range(steps.shape[1]):
            steps[node, k] = factor * _newton_step(sums[node, k, 0], sums[node, k, 1], l1, l2, min_node_weight)


@kernel
def node_score(sum_gradients: float, sum_hessians: float, l1: float, l2: float, min_node_weight: float) -> float:
    """The score of one output: max(|G| − l1, 0)² / (H + l2)."""
    shrunk = max(abs(sum_gradients) - l1, 0.0)
    return shrunk * shrunk / (sum_hessians + l2) if sum_hessians > min_node_weight else 0.0


@kernel
def bounded_step(
    sum_gradients: float, sum_hessians: float, l1: float, l2: float, min_node_weight: float, low: float, high: float
) -> tuple[float, float]:
    """The best weight w in [low, high], and its score −(2Gw + 2 · l1 · |w| + (H + l2)w²)."""
    step = min(max(_newton_step(sum_gradients, sum_hessians, l1, l2, min_node_weight), low), high)
    return step, -(2 * sum_gradients * step + 2 * l1 * abs(step) + (sum_hessians + l2) * step * step)
