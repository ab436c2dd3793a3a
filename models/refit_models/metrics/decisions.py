"""What a binary model's threshold trades: precision against recall."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DecisionCurve:
    """A point for each distinct score, highest first: what comes of flagging the rows with that score or more."""

    scores: np.ndarray
    found: np.ndarray  # the weight of the flagged positives
    flagged: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> DecisionCurve:
        """`positives` and `negatives` are each score's weight in the two classes."""
        used = positives + negatives > 0
        negated, places = np.unique(-scores[used].astype(np.float64), return_inverse=True)
        found, false = (np.cumsum(np.bincount(places, mass[used])) for mass in (positives, negatives))
        return DecisionCurve(-negated, found, found + false)

    @property
    def precision(self) -> np.ndarray:
        return self.found / self.flagged

    @property
    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    def with_precision(self, goal: float) -> int:
        """The point with the best recall among those that meet the goal, or else among those that come closest."""
        meets = self.precision >= min(goal, self.precision.max()) - 1e-12
        return int(np.argmax(np.where(meets, self.found, -1)))

    def with_recall(self, goal: float) -> int:
        """The point with the best precision among those that meet the goal."""
        return int(np.argmax(np.where(self.recall >= goal - 1e-12, self.precision, -1)))

    def threshold(self, point: int) -> float:
        """Halfway to the next score, as a float32 that the point's own score exceeds."""
        own, lower = np.append(self.scores, 0)[point : point + 2].astype(np.float32)
        return float(min((own + lower) / np.float32(2), np.nextafter(own, np.float32(0))))
