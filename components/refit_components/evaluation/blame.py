"""Finds the span that got a candidate rejected. Marked as spoilt, it cannot block later nights."""

from __future__ import annotations

from refit_components.gate.evidence import Measurements, Screening, Verdict
from refit_components.gate.spans import SpanVerdict


def with_blame(
    screening: Screening, verdict: Verdict, measured: Measurements
) -> tuple[tuple[SpanVerdict, ...], Verdict]:
    """The spans' verdicts and the candidate's, as they are recorded. After an edit, the job may be the cause."""
    spans = screening.spans
    if verdict.passed or screening.edits.keys:
        return spans, verdict
    gap = measured.gaps.get("champion")
    if screening.suspects and (verdict.blames_data or (gap and gap.low > 0)):
        reason = "the first model that learnt it was worse, and in it {}"
        blamed = {span.digest: _spoilt(span, reason.format(span.reason)) for span in screening.suspects}
        notes = (f"The span {span.name} is the likely cause; the next run leaves it out." for span in blamed.values())
        return (*blamed.values(), *(span for span in spans if span.digest not in blamed)), verdict.noting(*notes)
    new = [span for span in spans if span.used]
    if verdict.blames_data and len(new) == 1 and new[0].name and _is_open(new[0]):
        reason = f"a model was rejected for it ({verdict.reasons[0].rstrip('.')})"
        return tuple(_spoilt(span, reason) if span.used else span for span in spans), verdict
    return spans, verdict


def _is_open(span: SpanVerdict) -> bool:
    """Neither condemned nor accepted yet."""
    return span.verdict == "unusual" or not span.reason


def _spoilt(span: SpanVerdict, reason: str) -> SpanVerdict:
    return span.model_copy(update={"verdict": "spoilt", "reason": reason})
