"""What the gate holds against a candidate besides its metrics on tonight's `eval`, which wrong data spoils too."""

from __future__ import annotations

from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.evaluation.reference import described, score_reference
from refit_components.gate.evidence import Evaluation, Screening, Verdict
from refit_components.stored_model import StoredModel
from refit_components.validation.config import CheckResults
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

_FEW_ROWS = 200
_SIGNS_OF_A_FAULT = ("drift", "gaps", "new_categories")


def with_memory(
    evaluation: Evaluation, evaluator: KindEvaluator, champion: StoredModel, reference: Reference, screening: Screening
) -> Evaluation:
    """Adds the spans' verdicts, the contract with clients, and the champion's reference rows."""
    verdict, edits, doubts = evaluation.verdict, screening.edits, list(screening.doubts)
    if absent := evaluation.measurements.absent.get("champion"):
        if edits.reshaped:
            doubts.append("The champion could not be compared on tonight's rows.")
        else:
            unasked = f"The champion could not be compared, and the job did not ask for that: {absent}."
            verdict = verdict.overruled(unasked, needs_a_person=True)

    if screening.idle:
        verdict = verdict.overruled("All that is new was left out, so the candidate has only lost rows to the window.")
    tonight, before = evaluator.spec.rows["eval"], champion.plan.table.rows.get("eval", 0)
    if tonight < min(before / 10, _FEW_ROWS) and not edits.reshaped:
        shrunk = f"eval is too small to compare with the champion: it has {tonight:,} rows, where that had {before:,}."
        verdict = verdict.overruled(shrunk, needs_a_person=True)

    scores, notes = None, []
    changes = list(evaluator.contract_changes(champion, edits))
    other_classes = set(champion.plan.classes) != set(evaluator.candidate.plan.classes)
    if (examples := reference.examples) and not edits.retargeted and not (other_classes and edits.reshaped):
        try:
            scores = score_reference(evaluator, champion, examples)
        except InputError as error:
            if error.__cause__:  # the champion failed
                raise
            notes.append(f"The champion's reference rows were not used: {str(error).rstrip('.')}.")
    if scores and scores.collapsed:
        lost = f"{described(scores)}: it has lost most of the champion's lead."
        verdict = verdict.overruled(lost, needs_a_person=True, blames_data=True)

    unasked_changes = [f"{change.message} The job did not ask for that." for change in changes if not change.asked]
    gains_a_class = bool(set(evaluator.candidate.plan.classes).difference(champion.plan.classes))
    verdict = verdict.overruled(*unasked_changes, needs_a_person=True, blames_data=gains_a_class)
    verdict = verdict.overruled(*screening.objections, needs_a_person=True, blames_data=True)
    verdict = verdict.noting(*notes, *(change.message for change in changes if change.asked))
    return evaluation.model_copy(update={"verdict": verdict, "reference": scores, "doubts": tuple(doubts)})


def with_checks(evaluation: Evaluation, checks: CheckResults) -> Verdict:
    """The last word. A small loss on the reference rows is drift, unless something else is amiss too."""
    verdict, scores = evaluation.verdict, evaluation.reference
    signs = [*evaluation.doubts, *(found.message for found in checks.anomalies if found.check in _SIGNS_OF_A_FAULT)]
    if scores and scores.worse and not scores.collapsed and signs:
        loss = f"{described(scores)}: significantly worse, and not by drift alone."
        verdict = verdict.overruled(loss, *signs[:3], needs_a_person=True, blames_data=True)
    leaks = [found.message for found in checks.anomalies if found.check == "leak"]
    verdict = verdict.overruled(*leaks, needs_a_person=True, blames_data=True)
    failed = (found.message for found in checks.anomalies if found.fails and found.message not in verdict.reasons)
    return verdict.overruled(*failed)
