"""The regression objectives in NumPy: each row's loss, the best constant, and the labels that they take."""

import numpy as np
from scipy import special

from refit_models.core.errors import InputError
from refit_models.core.objectives import Link, Objective

_LEAST_MEAN = 1e-30  # keeps a deviance finite where another objective's model predicts zero or less
_BISECTIONS = 60


def row_losses(objective: Objective, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Returns each row's loss, in float64. Their mean is the objective's metric, or for `squared` its square."""
    y, mean = labels.astype(np.float64), predictions.astype(np.float64)
    if power := objective.power:
        return _deviances(y, np.maximum(mean, _LEAST_MEAN), power)
    errors = y - mean
    if objective.name == "quantile":
        return errors * (objective.parameter - (errors < 0))
    if objective.name == "huber":
        within = np.minimum(np.abs(errors), objective.parameter)
        return within * (np.abs(errors) - within / 2)
    return np.abs(errors) if objective.name == "absolute" else errors**2


def _deviances(y: np.ndarray, mean: np.ndarray, p: float) -> np.ndarray:
    """Returns the Tweedie deviance, 2 ∫ (y − t) / tᵖ dt from the mean to y (Jørgensen 1987).

    p = 1 is Poisson's, and p = 2 the gamma distribution's.
    """
    if p == 1:
        return 2 * (special.xlogy(y, y / mean) - y + mean)
    if p == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    return 2 * (y ** (2 - p) / ((1 - p) * (2 - p)) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p))


def best_constant(objective: Objective, labels: np.ndarray, weights: np.ndarray) -> float:
    """Returns the one prediction with the least weighted loss: a quantile, the mean, or Huber's location."""
    labels, weights = labels.astype(np.float64), weights.astype(np.float64)
    if objective.quantile:
        order = np.argsort(labels)
        mass = np.cumsum(weights[order])
        return float(labels[order[np.searchsorted(mass, objective.quantile * mass[-1])]])
    if objective.name != "huber":
        return float(np.average(labels, weights=weights))
    # Huber's location has no closed form. It is the root of the summed gradient, which rises with the prediction.
    low, high = labels.min(), labels.max()
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_too_high = weights @ np.clip(middle - labels, -objective.parameter, objective.parameter) > 0
        low, high = (low, middle) if is_too_high else (middle, high)
    return float(low)


def check_labels(objective: Objective, labels: np.ndarray) -> None:
    """Refuses labels for which the objective's deviance is not defined."""
    if not objective.power or not labels.size:
        return
    if (least := labels.min()) < 0:
        raise InputError(
            f"`loss: {objective.name}` takes no label below 0, and one is {least:g}. Leave such rows out, or choose "
            "another loss."
        )
    if least == 0 and objective.name == "gamma":
        raise InputError("`loss: gamma` takes only labels above 0, and one is 0. `loss: tweedie` takes zeros too.")


def from_raw(link: Link, scores: np.ndarray) -> np.ndarray:
    """Turns a model's raw scores into predictions on the label's scale."""
    if link == "identity":
        return scores
    return np.exp(scores) if link == "log" else special.expit(scores)


def to_raw(link: Link, predictions: np.ndarray) -> np.ndarray:
    """The inverse of `from_raw`. What lies outside the link's range is taken to its edge."""
    if link == "identity":
        return predictions
    inside = np.maximum(predictions.astype(np.float64), _LEAST_MEAN)
    return np.log(inside) if link == "log" else special.logit(np.minimum(inside, 1 - 1e-8))
