"""Scores a candidate on the rows that the champion was judged on, which tonight's data cannot have spoilt."""

from __future__ import annotations

import tempfile

import numpy as np

from refit_components.data.examples import ExampleSet
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.evaluation.measure import SliceSums
from refit_components.evaluation.scoring import score_examples
from refit_components.gate.evidence import ReferenceScores
from refit_components.gate.rules import FEW_UNITS, shown
from refit_components.runtime.stages import Workers
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError

_SAMPLES = 300
_COLLAPSE, _SLIP = 0.5, 0.05  # shares of the champion's lead
_ERRORS = 2.5


def score_reference(tonight: KindEvaluator, champion: StoredModel, examples: ExampleSet) -> ReferenceScores:
    """Raises InputError, with the end of a sentence, if the rows cannot tell the two models apart."""
    assert examples.spec
    needed = {*tonight.candidate.plan.table.features, *tonight.config.roles().named}
    if lacking := needed.difference(column.name for column in examples.spec.columns):
        raise InputError(f"they lack the column {min(lacking)!r}")
    evaluator = type(tonight)(tonight.config, examples, examples.spec, tonight.candidate)
    with tempfile.TemporaryDirectory(prefix="refit-") as outputs:
        models = {"candidate": tonight.candidate, "champion": champion}
        total = score_examples(evaluator, models, outputs, Workers()).total
    if total.failures:
        raise InputError(f"the champion cannot score them ({total.failures['champion']})")
    sums, metric = SliceSums(total), evaluator.metrics()[0]
    values = {model: float(metric(totals)[0]) for model, totals in sums.totals().items()}
    if sums.groups < FEW_UNITS or not np.isfinite(list(values.values())).all():
        raise InputError("they are too few")

    sign = 1 if metric.higher_is_better else -1
    samples = {model: sign * metric(totals) for model, totals in sums.resampled(_SAMPLES).items()}
    lead, loss = (sign * (values["champion"] - values[model]) for model in ("baseline", "candidate"))
    significant = lead > 0 and loss > _ERRORS * np.nanstd(samples["champion"] - samples["candidate"])
    return ReferenceScores(
        metric=metric.name,
        units=sums.units,
        **values,
        collapsed=significant and loss > _COLLAPSE * lead,
        worse=significant and loss > _SLIP * lead,
    )


def described(scores: ReferenceScores) -> str:
    """The start of a sentence."""
    return (
        f"On the champion's reference rows, {scores.metric} is {shown(scores.candidate, scores.champion)} against the "
        f"champion's {shown(scores.champion, scores.candidate)} and the baseline's {shown(scores.baseline)}"
    )
