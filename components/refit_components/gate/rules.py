"""The rules of the gate. `decide` applies them all; each yields findings, and `findings.py` words them.

Wrong data spoils `eval` together with the training rows, and there a model that has learnt the fault beats the
champion. So only the last two rules trust tonight's `eval`. The others go by what was known before tonight.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refit_components.gate.config import Limits
from refit_components.gate.evidence import Estimates, Evidence, JobEdits, Measurements, RegistryState
from refit_components.gate.findings import ACCEPT, Finding
from refit_components.gate.spans import SpanVerdict

FEW_UNITS = 30
"""Below this many rows or keys, a bootstrap says nothing."""
_ROUNDING = 1e-6  # a relative difference that two exports of one model can have
_FEW_ROWS = 200
_MANY_RELABELLED, _HALF_A_CLASS = 0.1, 0.5
_MUCH_OVERLAP = 0.3
_COLLAPSE, _SLIP = 0.5, 0.05  # shares of the champion's lead over the baseline
_STANDARD_ERRORS = 2.5
_SIGNS_OF_A_FAULT = ("drift", "gaps", "new_categories")
_DOUBTS = ("check_failed", "champion_collapsed", "newest_span_worse", "no_better_than_baseline")  # about the rows
_LISTED = 3  # of spans or signs, in one verdict
_EARLIER_MODELS = ("champion", "anchor")


@dataclass(frozen=True)
class Verdict:
    """The gate's decision on a candidate."""

    findings: tuple[Finding, ...]
    """What rejects the candidate, or else why it passes; then the remarks."""
    anchors: bool
    """Whether the candidate, if promoted, becomes the anchor."""
    spans: tuple[SpanVerdict, ...] = ()
    """The verdicts on spans, as they are to be logged."""
    returns_to: int | None = None
    """An earlier version that is to go back into service."""

    @property
    def passed(self) -> bool:
        return not any(finding.rejects for finding in self.findings)

    @property
    def needs_a_person(self) -> bool:
        """Whether it was rejected for a change that may be real."""
        return any(finding.reason.remedy == ACCEPT for finding in self.findings)

    def reasons(self, version: int | None = None) -> tuple[str, ...]:
        """The findings as sentences. Given the number that the version gets, the last says how to accept it."""
        accept = [ACCEPT.format(version=version)] if version and self.needs_a_person else []
        return (*dict.fromkeys(finding.sentence for finding in self.findings), *accept)


def decide(evidence: Evidence) -> Verdict:
    """Whether the candidate may replace the champion. It depends on nothing but the evidence."""
    rules = (_servable, _checks, _known_rows, _contract, _reference_rows, _fair_comparison, _tonights_rows, _limits)
    found = [finding for rule in rules for finding in rule(evidence)]
    rejections = [finding for finding in found if finding.rejects]
    returning = list(_return_to_previous(evidence, rejections))
    # A version that only the registry stops has passed on its merits, and its reasons still say so.
    findings = rejections or [*_registry(evidence), *found]

    # Measured from the anchor, or a lucky win over a weakened champion would lower the bar.
    measured = evidence.evaluation.measurements
    bar = measured.gaps.get("anchor") or measured.gaps.get("champion")
    anchors = measured.primary_values["candidate"] is not None and (bar is None or bar.high < 0)
    returns_to = int(returning[0].numbers["previous"] or 0) if returning else None
    return Verdict((*findings, *_remarks(evidence), *returning), anchors, _blame(evidence, rejections), returns_to)


def _registry(evidence: Evidence) -> Iterator[Finding]:
    """A promotion stands only if the champion that it beat still serves, and no person has ruled it out."""
    if (registry := evidence.registry) is None:
        return
    if registry.in_service != evidence.evaluation.champion_version:
        yield Finding.of("overtaken" if evidence.screening else "champion_not_given", in_service=registry.in_service)
    elif registry.hold is not None:
        yield Finding.of("on_hold", why=registry.hold and f" ({registry.hold})")
    elif registry.withdrawn:
        yield Finding.of("rolled_back", withdrawn=registry.withdrawn)


def _servable(evidence: Evidence) -> Iterator[Finding]:
    if fault := evidence.evaluation.serving_fault:
        yield Finding.of("unservable", fault=fault)


def _checks(evidence: Evidence) -> Iterator[Finding]:
    """Leaks, and the anomalies that the job lists under `checks.fail_on`."""
    for anomaly in evidence.checks.anomalies if evidence.checks else ():
        if anomaly.fails:
            code = "leak" if anomaly.check == "leak" else "check_failed"
            yield Finding.of(code, check=anomaly.check, message=anomaly.message, value=anomaly.value)


def _known_rows(evidence: Evidence) -> Iterator[Finding]:
    """Tonight's data must square with the champion's: the same rows, the same labels, and spans that it can predict."""
    if (screening := evidence.screening) is None:
        return
    changes = screening.relabelling
    # Some jobs relabel rows every night, so only twice the champion's own share counts.
    if changes and changes.changed >= 20 + 2 * changes.by_chance and changes.share > 2 * screening.relabelled_before:
        if changes.share > _MANY_RELABELLED:
            yield Finding.of("labels_changed", share=changes.share, known=changes.known)
        elif changes.worst_class > _HALF_A_CLASS:
            yield Finding.of(
                "class_relabelled", share=changes.share, known=changes.known, worst_class=changes.worst_class
            )
    for span in [span for span in screening.spans if span.used and span.verdict == "spoilt"][-_LISTED:]:
        agreement = span.agreement.value if span.agreement else None
        yield Finding.of("span_spoilt", subject=span.subject, reason=span.reason, agreement=agreement)
    if changes and screening.eval_overlap > _MUCH_OVERLAP > 2 * screening.eval_overlap_before:
        yield Finding.of("eval_in_training", share=screening.eval_overlap)


def _contract(evidence: Evidence) -> Iterator[Finding]:
    """What clients see changes only when the job asks for it."""
    for change in evidence.evaluation.contract_changes:
        if not change.asked:
            yield Finding.of("class_gained" if change.gains_a_class else "contract_changed", change=change.message)


def _reference_rows(evidence: Evidence) -> Iterator[Finding]:
    """On the rows that the champion was judged on, a small loss is drift unless something else is amiss too."""
    if (scores := evidence.evaluation.reference) is None:
        return
    sign = evidence.evaluation.measurements.sign
    lead, loss = sign * (scores.champion - scores.baseline), sign * (scores.champion - scores.candidate)
    if lead <= 0 or loss <= _STANDARD_ERRORS * scores.standard_error:
        return
    facts = scores.model_dump()
    if loss > _COLLAPSE * lead:
        yield Finding.of("reference_collapsed", **facts)
    elif loss > _SLIP * lead and (signs := list(_signs_of_a_fault(evidence))):
        yield Finding.of("reference_worse", **facts)
        yield from (Finding.of("sign_of_a_fault", message=message) for message in signs[:_LISTED])


def _signs_of_a_fault(evidence: Evidence) -> Iterator[str]:
    """What is odd tonight, and too weak to reject a model by itself."""
    for span in evidence.screening.spans if evidence.screening else ():
        if span.verdict == "unusual" and not span.harm:  # one that was tested has been found harmless
            yield f"{span.subject}, {span.reason}."
    if "champion" in evidence.evaluation.measurements.absent and _edits(evidence).reshaped:
        yield "The champion could not be compared on tonight's rows."
    for anomaly in evidence.checks.anomalies if evidence.checks else ():
        if anomaly.check in _SIGNS_OF_A_FAULT:
            yield anomaly.message


def _fair_comparison(evidence: Evidence) -> Iterator[Finding]:
    """The gate fails closed: only an edit of the job excuses the champion from the comparison."""
    evaluation, excused = evidence.evaluation, _edits(evidence).reshaped
    measured, rows, before = evaluation.measurements, evaluation.rows.get("eval", 0), evaluation.champion_eval_rows
    if rows < min(before / 10, _FEW_ROWS) and not excused:
        yield Finding.of("eval_shrank", rows=rows, before=before)
    if evidence.screening and evidence.screening.only_lost_rows:
        yield Finding.of("nothing_new")
    if "champion" in measured.absent and not excused:
        unasked = ", and the job did not ask for that" if evidence.screening else ""
        yield Finding.of("champion_not_compared", unasked=unasked, reason=measured.absent["champion"])
    if measured.groups < FEW_UNITS and ("champion" in measured.estimates or "champion" in measured.absent):
        yield Finding.of("eval_too_small", keys=measured.groups, least=FEW_UNITS)


def _tonights_rows(evidence: Evidence) -> Iterator[Finding]:
    """On `eval`, the candidate must beat the baseline, and be no worse than the champion or the anchor."""
    measured = evidence.evaluation.measurements
    metric, sign, values = measured.primary, measured.sign, measured.primary_values
    if (value := values["candidate"]) is None:
        yield Finding.of("not_finite", metric=metric)
        return
    for model in _EARLIER_MODELS:
        other, gap = values.get(model), measured.gaps.get(model)
        if other is not None and gap is not None:
            worse = gap.low > 0 and sign * (other - value) > _ROUNDING * abs(other)
            code = "worse" if worse else "better" if gap.high < 0 else "not_worse"
            yield Finding.of(code, metric=metric, model=model, candidate=value, other=other, **gap.model_dump())

    baseline = values["baseline"]
    beats = baseline is None or sign * (value - baseline) > _ROUNDING * abs(baseline)
    code = "better_than_baseline" if beats else "no_better_than_baseline"
    yield Finding.of(code, metric=metric, name=measured.baseline, candidate=value, baseline=baseline)
    if beats:
        yield from _signs_of_bad_labels(measured)


def _signs_of_bad_labels(measured: Measurements) -> Iterator[Finding]:
    """A win over the champion proves nothing where the labels have become noise."""
    values, gap = measured.primary_values, measured.gaps.get("baseline")
    champion, baseline = values.get("champion"), values["baseline"]
    has_collapsed = champion is not None and baseline is not None and measured.sign * (champion - baseline) <= 0
    if has_collapsed and gap and gap.high >= 0:
        yield Finding.of("champion_collapsed", name=measured.baseline, champion=champion, baseline=baseline)
    if (newest := measured.newest_span) and newest.low > 0:
        yield Finding.of("newest_span_worse", metric=measured.primary, name=measured.baseline, **newest.model_dump())


def _limits(evidence: Evidence) -> Iterator[Finding]:
    """The job's own `gate` section, on all of `eval` and on its slices."""
    measured, rules = evidence.evaluation.measurements, evidence.evaluation.limits
    if not rules or measured.primary_values["candidate"] is None:
        return
    breaches: list[Finding] = []
    for metric, rule in rules.items():
        sign = 1 if measured.higher_is_better[metric] else -1
        breaches += _breaches(metric, sign, rule, measured.estimates, where="")
        for part in measured.slices:
            limits = rule.slices.get(part.column)
            # A metric may well be undefined on a slice, as AUC is with one class.
            if limits and part.units >= FEW_UNITS and part.estimates["candidate"][metric].value is not None:
                breaches += _breaches(metric, sign, limits, part.estimates, f" where {part.column} is {part.value!r}")
    yield from breaches or [Finding.of("limits_met", metrics=", ".join(rules))]


def _breaches(metric: str, sign: int, limits: Limits, estimates: Estimates, where: str) -> Iterator[Finding]:
    if (value := estimates["candidate"][metric].value) is None:
        if (limits.min, limits.max, limits.max_drop) != (None, None, None):
            yield Finding.of("limit_undefined", metric=metric)
        return

    def breach(code: str, **facts: str | float) -> Finding:
        return Finding.of(code, metric=metric, where=where, candidate=value, **facts)

    if limits.min is not None and value < limits.min:
        yield breach("below_minimum", limit=limits.min)
    if limits.max is not None and value > limits.max:
        yield breach("above_maximum", limit=limits.max)
    for model in _EARLIER_MODELS:
        other = estimates[model][metric].value if model in estimates else None
        if limits.max_drop is not None and other is not None and (drop := sign * (other - value)) > limits.max_drop:
            yield breach("dropped_too_far", model=model, other=other, drop=drop, max_drop=limits.max_drop)


def _remarks(evidence: Evidence) -> Iterator[Finding]:
    """The tests that could not be made, and the changes that clients will notice."""
    evaluation = evidence.evaluation
    measured = evaluation.measurements
    for model in _EARLIER_MODELS:
        if measured.primary_values.get(model, 0) is None:
            yield Finding.of("not_compared", model=model, reason=f"its {measured.primary} is not finite")
        elif model in measured.absent and (model == "anchor" or _edits(evidence).reshaped):
            yield Finding.of("not_compared", model=model, reason=measured.absent[model])
    if evaluation.reference_unused:
        yield Finding.of("reference_unused", reason=evaluation.reference_unused)
    for change in evaluation.contract_changes:
        if change.asked:
            yield Finding.of("contract_changed_as_asked", change=change.message)


def _return_to_previous(evidence: Evidence, rejections: Sequence[Finding]) -> Iterator[Finding]:
    """Later rows judge a final model. If it lost there, and nothing replaces it, the one before it returns.

    That takes rows which can be trusted, and a registry in which nobody has stepped in.
    """
    live, registry = evidence.evaluation.live, evidence.registry
    if not (rejections and live and live.gap and registry) or registry != RegistryState(live.version):
        return
    if _edits(evidence).reshaped or any(one.reason.remedy == ACCEPT or one.code in _DOUBTS for one in rejections):
        return
    if evidence.checks and any(anomaly.check in _SIGNS_OF_A_FAULT for anomaly in evidence.checks.anomalies):
        return
    value, other = live.estimate.value, live.previous_value
    if value is not None and other is not None and live.gap.low > 0 and abs(value - other) > _ROUNDING * abs(other):
        facts = {"in_service": live.version, "previous": live.previous, "champion": value, "other": other}
        yield Finding.of("returned_to_previous", metric=live.primary, rows=live.rows, **facts)


def _blame(evidence: Evidence, rejections: Sequence[Finding]) -> tuple[SpanVerdict, ...]:
    """The spans' verdicts. One that caused the rejection is marked as spoilt, so that it cannot block later nights."""
    spans = evidence.screening.spans if evidence.screening else ()
    if _edits(evidence).keys or not any(finding.reason.blames_data for finding in rejections):
        return spans  # after an edit, the job may be the cause
    new = [span for span in spans if span.used]
    # A span that has a reason, and is not merely unusual, was condemned or accepted already.
    if len(new) == 1 and new[0].name and (new[0].verdict == "unusual" or not new[0].reason):
        reason = f"a model was rejected for it ({rejections[0].sentence.rstrip('.')})"
        return tuple(span.spoilt(reason) if span.used else span for span in spans)
    return spans


def _edits(evidence: Evidence) -> JobEdits:
    return evidence.screening.edits if evidence.screening else JobEdits()
