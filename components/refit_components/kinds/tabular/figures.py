"""What the report shows of a classifier on `eval`."""

from __future__ import annotations

import numpy as np

from refit_components.figures import ReportFigure
from refit_models.metrics import supervised
from refit_models.metrics.resampling import Totals
from refit_models.metrics.supervised import DecisionCurve

_RECALLS = np.linspace(0, 1, 101)[1:]
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def calibration(totals: Totals, subject: str) -> ReportFigure:
    weight, expected, observed = (totals[f"bin_{name}"][0] for name in ("weight", "expected", "observed"))
    used = weight > 0
    return ReportFigure(
        title="Calibration",
        form="calibration",
        columns={
            "predicted": (expected[used] / weight[used]).tolist(),
            "observed": (observed[used] / weight[used]).tolist(),
        },
        caption=f"The probability given to {subject}, against how often it was right.",
    )


def precision_recall(curves: dict[str, DecisionCurve], positive: str) -> ReportFigure:
    """`curves` are by model."""
    columns = {
        model: curve.precision[np.searchsorted(curve.recall, _RECALLS - 1e-9)].tolist()
        for model, curve in curves.items()
    }
    return ReportFigure(
        title="Precision and recall",
        form="lines",
        columns={"recall": _RECALLS.tolist(), **columns},
        caption=f"The precision for {positive!r} at each recall.",
    )


def thresholds(totals: Totals, positive: str, in_use: float) -> ReportFigure:
    curve = supervised.decision_curve(totals)
    flagged, found, weight, positives = (totals[name][0, 0] for name in ("flagged", "found", "weight", "positives"))
    sums = {in_use: (flagged, found)}  # exact, where the curve's scores are binned
    for threshold in _THRESHOLDS:
        if count := int((curve.scores > threshold).sum()):
            sums.setdefault(threshold, (curve.flagged[count - 1], curve.found[count - 1]))
    rows = [(threshold, *map(float, pair)) for threshold, pair in sorted(sums.items())]
    return ReportFigure(
        title="Thresholds",
        form="table",
        columns={
            "threshold": [threshold for threshold, _, _ in rows],
            "share flagged": [flagged / weight for _, flagged, _ in rows],
            "precision": [found / flagged if flagged else None for _, flagged, found in rows],
            "recall": [found / positives for _, _, found in rows],
            "in use": ["yes" if threshold == in_use else "" for threshold, _, _ in rows],
        },
        caption=f"What the candidate would do on eval if it predicted {positive!r} above each probability.",
    )
