"""The score in service: what the served model makes of the rows that have come since it was trained.

A version's metrics on `eval` are only a forecast of this.
"""

from __future__ import annotations

import tempfile

from refit_components.data.examples import ExampleSet
from refit_components.evaluation.measure import measure
from refit_components.evaluation.scoring import evaluator_for, score_examples
from refit_components.gate.evidence import JobEdits, LiveScores
from refit_components.gate.rules import FEW_UNITS
from refit_components.plan import InService
from refit_components.runtime.stages import Workers
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError


def score_in_service(
    about: InService, served: StoredModel, previous: StoredModel | None, later: ExampleSet
) -> LiveScores | None:
    """Scores the served model on the later rows, and beside it `previous` if that is given.

    It is None if there are no such rows, or if they lack what the model needs, as after an edit of the job.
    """
    if later.spec is None or any(name not in later.spec for name in served.config.roles().named):
        return None
    try:
        evaluator = evaluator_for(served.config, later, served)
        evaluator.needs_baseline = False
        # To return to a model with other inputs or outputs would break the clients.
        stands_in = (
            previous and _is_behind(previous, served) and not any(evaluator.contract_changes(previous, JobEdits()))
        )
        # In the role of the anchor, a model that fails is only left out.
        models = {"candidate": served} | ({"anchor": previous} if previous and stands_in else {})
        with tempfile.TemporaryDirectory(prefix="refit-") as outputs:
            total = score_examples(evaluator, models, outputs, Workers()).total
    except InputError:
        return None
    measured = measure(total, evaluator.metrics(), evaluator.baseline_name)
    gap = measured.gaps.get("anchor") if measured.groups >= FEW_UNITS else None
    return LiveScores(
        version=about.version,
        rows=later.spec.rows["eval"],
        metrics=measured.candidate_metrics,
        primary=measured.primary,
        higher_is_better=measured.sign > 0,
        estimate=measured.estimates["candidate"][measured.primary],
        forecast=about.forecast,
        previous=about.previous if gap else None,
        previous_value=measured.primary_values.get("anchor"),
        gap=gap,
    )


def _is_behind(previous: StoredModel, served: StoredModel) -> bool:
    """Whether the later rows are new to it too. They are not once a job has gained a `label_delay`."""
    before, now = previous.plan.table, served.plan.table
    return before.split.time == now.split.time and (before.newest_time or 0) <= (now.newest_time or 0)
