"""A linear map from the columns' features to their factors (Agarwal and Chen 2009, regression-based latent factors)."""

import numpy as np
import scipy.sparse

_PENALTY = 10.0  # α, in units of the mean λ: a feature counts for half when about this many columns have it
_STEPS = 10


def mapped_factors(features: scipy.sparse.csr_matrix, factors: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """XW, float32 [columns, rank], for the W that minimizes Σⱼ λⱼ‖vⱼ − xⱼW‖² + α‖W‖².

    `features` X is [columns, features], and `ridges` λ is zero for a column that says nothing about W. Each factor
    takes a few steps of conjugate gradient, preconditioned by the diagonal.
    """
    relative = (ridges * (np.count_nonzero(ridges) / (ridges.sum() or 1))).astype(np.float32)
    weighted = scipy.sparse.csr_matrix(features.T.multiply(relative))  # [features, columns]: XᵀΛ
    diagonal = (features.power(2).T @ relative + np.float32(_PENALTY))[:, None]

    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.divide(above, below, out=np.zeros_like(above), where=below > 0)

    residual = weighted @ factors  # [features, rank]
    solution, direction = np.zeros_like(residual), residual / diagonal
    squared_residual = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_STEPS):
        product = weighted @ (features @ direction) + _PENALTY * direction
        step_size = ratio(squared_residual, np.einsum("ij,ij->j", direction, product))
        solution += step_size * direction
        residual -= step_size * product
        previous, scaled = squared_residual, residual / diagonal
        squared_residual = np.einsum("ij,ij->j", residual, scaled)
        direction = scaled + ratio(squared_residual, previous) * direction
    return features @ solution
