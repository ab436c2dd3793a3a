"""One evaluation, from examples and models to a stored verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.spec import NEWEST, Column
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.evaluation.measure import SliceSums, measure
from refit_components.evaluation.scoring import score_examples
from refit_components.gate.evidence import Evaluation, Measurements
from refit_components.gate.rules import FEW_UNITS, GateRule, decide
from refit_components.runtime import progress
from refit_components.runtime.stages import Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError


def evaluate(
    evaluator: KindEvaluator,
    rivals: Mapping[str, StoredModel],
    rules: Mapping[str, GateRule],
    slices: Sequence[str],
    folder: str,
    workers: Workers,
    newest_span: bool = False,
) -> Evaluation:
    """`rivals` may have `champion` and `anchor`. `newest_span` also holds that span alone to the baseline."""
    spec, metrics = evaluator.spec, evaluator.metrics()
    if lacking := set(rules).difference(metric.name for metric in metrics):
        raise InputError(
            f"gate.{min(lacking)}: there is no such metric; there are {', '.join(m.name for m in metrics)}."
        )

    # A model that may have learnt today's eval rows would win unfairly, night after night.
    unfair = {
        role: "the split has changed, so it may have trained on today's eval rows"
        for role, model in rivals.items()
        if not spec.split.holds_out_from(model.plan.table.split)
    }
    columns = [spec[name] if name in spec else Column(name=name, type="category") for name in slices]
    by_span = newest_span and spec.marks_newest and not evaluator.unit
    newest = ((Column(name=NEWEST, type="number"), ("1",)),) if by_span else ()
    models = {"candidate": evaluator.candidate} | {role: model for role, model in rivals.items() if role not in unfair}
    scored = score_examples(evaluator, models, f"{folder}/outputs", workers, columns, newest)

    total, names = scored.total, [(column.name, value) for column, values in scored.slices for value in values]
    measured = measure(total, metrics, evaluator.baseline_name, names)
    measured = measured.model_copy(update={"absent": measured.absent | unfair})

    def outputs() -> Iterator[pa.Table]:
        store = Store(f"{folder}/outputs")
        return (pq.ParquetFile(pa.BufferReader(store.read(name))).read() for name in store.files())

    findings = evaluator.findings(SliceSums(total).totals(), outputs)
    for warning in (*findings.warnings, *_too_small(measured)):
        progress.warn(warning)
    verdict = decide(measured, rules)
    return Evaluation(
        measurements=measured,
        verdict=verdict,
        facts=dict(findings.facts or {}),
        figures=findings.figures,
        rows=spec.rows,
    )


def _too_small(measured: Measurements) -> Iterator[str]:
    """There are few keys, or a model could lose half its lead over the baseline unnoticed.

    A model that is closely measured to have no lead is no fault of `eval`'s size.
    """
    value, baseline = (measured.estimates[model][measured.primary].value for model in ("candidate", "baseline"))
    gap = measured.gaps.get("baseline")
    lead = abs(value - baseline) if value is not None and baseline is not None else 0
    if gap and baseline and gap.high >= 0 and gap.high - gap.low < abs(baseline) / 100:
        lead = 0
    if measured.groups < 3 * FEW_UNITS or (gap and lead and (gap.high - gap.low) / 2 > lead / 2):
        yield (
            f"eval is too small to tell models apart reliably ({measured.units:,} scored). "
            "Give more data, or larger files under data.eval."
        )
