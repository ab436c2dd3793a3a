"""The gate: the default rule, and the limits that a job adds to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pydantic import Field

from refit_components.gate.evidence import Estimates, Measurements, Verdict
from refit_models.core.config import Config

FEW_UNITS = 30


class Limits(Config):
    """Bounds on one metric."""

    min: float | None = None
    """The least value that passes."""
    max: float | None = None
    """The greatest value that passes."""
    max_drop: float | None = Field(None, ge=0)
    """How much worse than the champion, and than the anchor, the candidate may be. Absolute."""


class GateRule(Limits):
    """An entry of `gate`."""

    slices: dict[str, Limits] = Field(default_factory=dict)
    """For a column, bounds that hold for each of its values with at least 30 rows in `eval`."""


def shown(value: float | None, *others: float | None) -> str:
    """Four digits, or as many more as it takes to tell the value from the others."""
    if value is None:
        return "undefined"
    digits = next(
        (n for n in range(4, 9) if all(o in (None, value) or f"{o:.{n}g}" != f"{value:.{n}g}" for o in others)), 9
    )
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:,.{digits}g}"


def decide(measured: Measurements, rules: Mapping[str, GateRule]) -> Verdict:
    name = measured.primary
    values = {model: estimates[name].value for model, estimates in measured.estimates.items()}
    value = values["candidate"]
    if value is None:
        return Verdict(passed=False, reasons=(f"The candidate's {name} is not finite.",), anchors=False)

    sign = 1 if measured.higher_is_better[name] else -1
    failures, passes = [], []
    for model in ("champion", "anchor"):
        other, gap = values.get(model), measured.gaps.get(model)
        if other is None or gap is None:
            continue
        pair = f"{name} {shown(value, other)} against the {model}'s {shown(other, value)}"
        if gap.low > 0 and sign * (other - value) > 1e-6 * abs(other):  # rounding alone can be "significant"
            failures.append(f"{pair}: significantly worse.")
        else:
            passes.append(f"{pair}: {'significantly better' if gap.high < 0 else 'not significantly worse'}.")
    if measured.groups < FEW_UNITS and ("champion" in values or "champion" in measured.absent):
        failures.append(
            f"eval is too small to compare with the champion: it has {measured.groups} distinct keys, and "
            f"{FEW_UNITS} are the least. Give more data."
        )
    baseline = values["baseline"]
    pair = f"{name} {shown(value, baseline)} against {shown(baseline, value)} for {measured.baseline}"
    # The margin keeps a constant model from passing by rounding.
    if baseline is not None and sign * (value - baseline) <= 1e-6 * abs(baseline):
        failures.append(f"{pair}: no better than that baseline.")
    else:
        passes.append(f"{pair}: better than that baseline.")
        failures += _signs_of_bad_labels(measured, values, sign)

    for metric, rule in rules.items():
        higher = measured.higher_is_better[metric]
        failures += _breaches(metric, higher, rule, measured.estimates, "")
        for part in measured.slices:
            limits = rule.slices.get(part.column)
            # A metric may well be undefined on a slice, as AUC is with one class.
            if limits and part.units >= FEW_UNITS and part.estimates["candidate"][metric].value is not None:
                failures += _breaches(metric, higher, limits, part.estimates, f" where {part.column} is {part.value!r}")
    if rules and not failures:
        passes.append(f"The job's limits on {', '.join(rules)} are met.")
    absent = dict(measured.absent) | {
        m: f"its {name} is not finite" for m in ("champion", "anchor") if values.get(m, 0) is None
    }
    notes = [f"The {model} was not compared: {reason}." for model, reason in sorted(absent.items(), reverse=True)]

    # Measured from the anchor, or a lucky win over a weakened champion would lower the bar.
    bar = measured.gaps.get("anchor") or measured.gaps.get("champion")
    return Verdict(passed=not failures, reasons=(*(failures or passes), *notes), anchors=bar is None or bar.high < 0)


def _signs_of_bad_labels(measured: Measurements, values: Mapping[str, float | None], sign: int) -> Iterator[str]:
    """Wrong labels spoil `eval` too, where a model that has learnt them beats a champion that has not."""
    champion, baseline, gap = values.get("champion"), values["baseline"], measured.gaps.get("baseline")
    if champion is not None and baseline is not None and sign * (champion - baseline) <= 0 and gap and gap.high >= 0:
        yield (
            f"The champion is now no better than {measured.baseline}, and the candidate is not significantly better "
            "either. Check the data's labels."
        )
    if measured.newest_span and measured.newest_span.low > 0:
        yield (
            f"On the newest span alone, {measured.primary} is significantly worse than for {measured.baseline}. "
            "Check that span's labels."
        )


def _breaches(metric: str, higher_is_better: bool, limits: Limits, estimates: Estimates, where: str) -> Iterator[str]:
    value = estimates["candidate"][metric].value
    if value is None:
        if (limits.min, limits.max, limits.max_drop) != (None, None, None):
            yield f"{metric} is undefined on this data, so its limits are not met."
        return
    if limits.min is not None and value < limits.min:
        yield f"{metric} {shown(value, limits.min)}{where} is below the minimum of {limits.min:g}."
    if limits.max is not None and value > limits.max:
        yield f"{metric} {shown(value, limits.max)}{where} is above the maximum of {limits.max:g}."
    for model in ("champion", "anchor"):
        other = estimates[model][metric].value if model in estimates else None
        if limits.max_drop is not None and other is not None:
            drop = other - value if higher_is_better else value - other
            if drop > limits.max_drop:
                yield (
                    f"{metric} {shown(value, other)}{where} is {drop:.2g} worse than the {model}'s "
                    f"{shown(other, value)}; max_drop allows {limits.max_drop:g}."
                )
