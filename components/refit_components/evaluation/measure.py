"""From an accumulator to metrics with intervals, overall and on slices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from refit_components.data.spec import NEWEST
from refit_components.evaluation.comparison import Comparison, Difference
from refit_components.evaluation.scoring import UNITS, Accumulator
from refit_components.gate.evidence import Estimate, Gap, Measurements, Slice
from refit_components.gate.rules import FEW_UNITS
from refit_models.metrics.resampling import GROUPS, Metric, Totals, bootstrap_draws, group_sums

_SAMPLES, _SLICE_SAMPLES = 1000, 200
Name = TypeVar("Name")


class SliceSums:
    """One slice of an accumulator, without the groups that have no unit in it."""

    def __init__(self, accumulator: Accumulator, number: int = 0) -> None:
        units = accumulator.sums[UNITS, UNITS][number * GROUPS : (number + 1) * GROUPS].toarray()[:, 0]
        rows = number * GROUPS + np.flatnonzero(units)
        self.units, self.groups = int(units.sum()), len(rows)
        self._sums: dict[str, dict] = {}
        for (model, name), sums in accumulator.sums.items():
            if model != UNITS and model not in accumulator.failures:
                self._sums.setdefault(model, {})[name] = sums[rows]

    def totals(self) -> dict[str, Totals]:
        return {model: Totals(sums, np.ones((1, self.groups))) for model, sums in self._sums.items()}

    def resampled(self, samples: int) -> dict[str, Totals]:
        draws = bootstrap_draws(self.groups, samples) if self.groups else np.zeros((samples, 0))
        return {model: Totals(sums, draws) for model, sums in self._sums.items()}


def measure(
    accumulator: Accumulator, metrics: Sequence[Metric], baseline: str, slices: Sequence[tuple[str, str]] = ()
) -> Measurements:
    """Every metric of every model, with its interval. `slices` names the accumulator's, after the first."""
    whole = SliceSums(accumulator)
    samples = whole.resampled(_SAMPLES)
    sliced, newest_span = [], None
    for number, (column, value) in enumerate(slices, 1):
        part = SliceSums(accumulator, number)
        if column == NEWEST:
            newest_span = (
                _gaps(metrics[0], part.resampled(_SAMPLES)).get("baseline") if part.groups >= FEW_UNITS else None
            )
            continue
        estimates = _estimates(metrics, part.totals(), {"candidate": part.resampled(_SLICE_SAMPLES)["candidate"]})
        sliced.append(Slice(column=column, value=value, units=part.units, estimates=estimates))
    return Measurements(
        higher_is_better={metric.name: metric.higher_is_better for metric in metrics},
        baseline=baseline,
        units=whole.units,
        groups=whole.groups,
        estimates=_estimates(metrics, whole.totals(), samples),
        gaps=_gaps(metrics[0], samples),
        newest_span=newest_span,
        slices=tuple(sliced),
        absent={model: f"it cannot score today's data ({reason})" for model, reason in accumulator.failures.items()},
    )


def compare(
    statistics: Mapping[int | str, Mapping[str, np.ndarray]],
    units: np.ndarray,
    metrics: Sequence[Metric],
    signatures: Mapping[str, str],
) -> Comparison:
    """Compares models with the first by the paired bootstrap, from their statistics for each row.

    `units` numbers the rows from 0; those with one number are resampled together.
    """
    rows, groups = np.arange(len(units)), min(int(units.max()) + 1, GROUPS)
    sums = {
        model: {name: group_sums(values, rows, units % groups, groups) for name, values in own.items()}
        for model, own in statistics.items()
    }
    totals = {model: Totals(own, np.ones((1, groups))) for model, own in sums.items()}
    samples = {model: Totals(own, bootstrap_draws(groups, _SAMPLES)) for model, own in sums.items()}
    first, *others = statistics

    def difference(metric: Metric, model: int | str) -> Difference:
        value = float((metric(totals[model]) - metric(totals[first]))[0])
        resampled = metric(samples[model]) - metric(samples[first])
        low, high = _quantiles(resampled, 0.025)
        # Centred on its mean, the bootstrap stands for the distribution under no difference.
        as_extreme = np.count_nonzero(abs(resampled - resampled.mean()) >= abs(value))
        return Difference(value=value, low=low, high=high, p_value=(1 + as_extreme) / (1 + _SAMPLES))

    return Comparison(
        estimates=_estimates(metrics, totals, samples),
        differences={model: {metric.name: difference(metric, model) for metric in metrics} for model in others},
        signatures=dict(signatures),
    )


def _gaps(metric: Metric, samples: Mapping[str, Totals]) -> dict[str, Gap]:
    """The candidate's gap to each other model. All were resampled with the same draws, so the test is paired."""
    values = {model: metric(totals) * (1 if metric.higher_is_better else -1) for model, totals in samples.items()}
    bounds = {model: _quantiles(other - values["candidate"], 0.05) for model, other in values.items()}
    return {
        model: Gap(low=found[0], high=found[1]) for model, found in bounds.items() if found and model != "candidate"
    }


def _estimates(
    metrics: Sequence[Metric], totals: Mapping[Name, Totals], samples: Mapping[Name, Totals]
) -> dict[Name, dict[str, Estimate]]:
    def estimate(metric: Metric, model: Name) -> Estimate:
        value = float(metric(totals[model])[0])
        if not np.isfinite(value):
            return Estimate(value=None)
        bounds = _quantiles(metric(samples[model]), 0.025) if metric.resampled and model in samples else None
        return Estimate(value=value, low=bounds[0], high=bounds[1]) if bounds else Estimate(value=value)

    return {model: {metric.name: estimate(metric, model) for metric in metrics} for model in totals}


def _quantiles(values: np.ndarray, tail: float) -> list[float]:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, [tail, 1 - tail]).tolist() if len(finite) else []
