"""One evaluation of a candidate: on tonight's `eval`, and against what the champion knew."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import NEWEST, Column
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.evaluation.measure import SliceSums, measure
from refit_components.evaluation.scoring import score_examples
from refit_components.gate.config import GateRule
from refit_components.gate.evidence import Evaluation, JobEdits, Measurements, ReferenceScores
from refit_components.gate.rules import FEW_UNITS
from refit_components.runtime import progress
from refit_components.runtime.stages import Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError

_REFERENCE_SAMPLES = 300


def evaluate(
    evaluator: KindEvaluator,
    earlier: Mapping[str, StoredModel],
    limits: Mapping[str, GateRule],
    slices: Sequence[str],
    folder: str,
    workers: Workers,
    newest_span: bool = False,
) -> Evaluation:
    """Scores the candidate, the baseline and the earlier models on the same rows of `eval`.

    Args:
        evaluator: That of the candidate's kind.
        earlier: The models `champion` and `anchor`, as far as there are any.
        limits: The job's `gate` section. Its metrics must exist, and its slices are measured too.
        slices: Columns for whose values the metrics are given.
        folder: Where the kind may keep what the models said.
        workers: Who scores.
        newest_span: Whether to hold the newest span alone to the baseline too.
    """
    spec, metrics = evaluator.spec, evaluator.metrics()
    if lacking := set(limits).difference(metric.name for metric in metrics):
        raise InputError(
            f"gate.{min(lacking)}: there is no such metric; there are {', '.join(m.name for m in metrics)}."
        )

    # A model that may have learnt today's eval rows would win unfairly, night after night.
    unfair = {
        role: "the split has changed, so it may have trained on today's eval rows"
        for role, model in earlier.items()
        if not spec.split.holds_out_from(model.plan.table.split)
    }
    sliced = dict.fromkeys([*slices, *(name for rule in limits.values() for name in rule.slices)])
    columns = [spec[name] if name in spec else Column(name=name, type="category") for name in sliced]
    by_span = newest_span and spec.marks_newest and not evaluator.unit
    newest = ((Column(name=NEWEST, type="number"), ("1",)),) if by_span else ()
    models = {"candidate": evaluator.candidate} | {role: model for role, model in earlier.items() if role not in unfair}
    # Waiting for an edit of the job would keep such a champion for ever. Its reference rows still judge the candidate.
    if "champion" in unfair and (stamps := spec.stamps_dropped_since(earlier["champion"].plan.table.split)):
        del unfair["champion"]
        progress.warn(
            f"{stamps[0]!r} is written anew in every export, so it has left the split's key. The champion has learnt "
            "most of tonight's eval rows, and for this once is not compared on them."
        )
    scored = score_examples(evaluator, models, f"{folder}/outputs", workers, columns, newest)

    total, names = scored.total, [(column.name, value) for column, values in scored.slices for value in values]
    measured = measure(total, metrics, evaluator.baseline_name, names)
    measured = measured.model_copy(update={"absent": measured.absent | unfair})

    def outputs() -> Iterator[pa.Table]:
        store = Store(f"{folder}/outputs")
        return (pq.ParquetFile(pa.BufferReader(store.read(name))).read() for name in store.files())

    details = evaluator.details(SliceSums(total).totals(), outputs)
    for warning in (*details.warnings, *_too_small(measured)):
        progress.warn(warning)
    return Evaluation(
        measurements=measured,
        limits=dict(limits),
        rows=spec.rows,
        facts=dict(details.facts or {}),
        figures=details.figures,
    )


def _too_small(measured: Measurements) -> Iterator[str]:
    """A warning, if there are few keys, or if a model could lose half its lead over the baseline unnoticed.

    A model that is closely measured to have no lead is no fault of `eval`'s size.
    """
    value, baseline = (measured.primary_values[model] for model in ("candidate", "baseline"))
    gap = measured.gaps.get("baseline")
    lead = abs(value - baseline) if value is not None and baseline is not None else 0
    if gap and baseline and gap.high >= 0 and gap.high - gap.low < abs(baseline) / 100:
        lead = 0
    if measured.groups < 3 * FEW_UNITS or (gap and lead and (gap.high - gap.low) / 2 > lead / 2):
        yield (
            f"eval is too small to tell models apart reliably ({measured.units:,} scored). "
            "Give more data, or larger files under data.eval."
        )


def against_champion(
    evaluation: Evaluation,
    evaluator: KindEvaluator,
    champion: StoredModel,
    reference: ExampleSet | None,
    edits: JobEdits,
) -> Evaluation:
    """Adds what does not depend on tonight's data: the contract with clients, and the champion's reference rows."""
    scores = unused = None
    other_classes = set(champion.plan.classes) != set(evaluator.candidate.plan.classes)
    if reference and not edits.retargeted and not (other_classes and edits.reshaped):
        try:
            scores = _score_reference(evaluator, champion, reference)
        except InputError as error:
            if error.__cause__:  # the champion failed, and the gate fails closed
                raise
            unused = str(error).rstrip(".")
    return evaluation.model_copy(
        update={
            "champion_eval_rows": champion.plan.table.rows.get("eval", 0),
            "contract_changes": tuple(evaluator.contract_changes(champion, edits)),
            "reference": scores,
            "reference_unused": unused,
        }
    )


def _score_reference(tonight: KindEvaluator, champion: StoredModel, examples: ExampleSet) -> ReferenceScores:
    """Scores both models on the rows that the champion was judged on.

    Raises InputError, with the end of a sentence, if those rows cannot tell them apart.
    """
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
    samples = {model: metric(totals) for model, totals in sums.resampled(_REFERENCE_SAMPLES).items()}
    error = np.nanstd(samples["champion"] - samples["candidate"]) if sums.groups >= FEW_UNITS else np.nan
    if not np.isfinite([*values.values(), error]).all():
        raise InputError("they are too few")
    return ReferenceScores(metric=metric.name, units=sums.units, standard_error=error, **values)
