"""What the Evaluator needs from a kind of model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import Column, TableSpec
from refit_components.figures import ReportFigure
from refit_components.gate.evidence import ContractChange, JobEdits
from refit_components.kind import ModelConfig
from refit_components.stored_model import StoredModel
from refit_models.metrics.resampling import Metric, Totals

Settings = TypeVar("Settings", bound=ModelConfig)


@dataclass(frozen=True)
class Scores:
    """One model's statistics for the units of a batch. A unit is a row, or all the rows with one value of `unit`."""

    sums: Mapping[str, Any]
    """Each is `[units]` or `[units, width]`, in NumPy or SciPy sparse, and adds up over units."""
    rows: np.ndarray | None = None
    """For each unit, one of its rows, which gives it its slices. None: every row is a unit. The same for all models."""
    outputs: pa.Table | None = None
    """What the model said for each unit, to keep in the evaluation artifact."""


ScoreFn = Callable[[pa.Table], Scores]


@dataclass(frozen=True)
class Details:
    """What a kind adds to an evaluation, besides the metrics."""

    facts: Mapping[str, str | int | float] | None = None
    """For the record and the terminal, such as the number of cold users."""
    figures: tuple[ReportFigure, ...] = ()
    warnings: tuple[str, ...] = ()


class KindEvaluator(Generic[Settings]):
    """How one kind of model is scored: its metrics, its baseline, and each model's statistics for a batch.

    It is built once and pickled to the workers, so anything large is loaded in `scorer` or `baseline`.

    A scorer gets batches of `eval` in which `columns` are typed. The other columns hold lists, as they are stored.
    """

    baseline_name: str
    """Completes "better than ...", such as "the class priors"."""
    unit: str | None = None
    """A column whose rows must be scored together, and are resampled together."""
    needs_baseline = True
    """False where nobody reads the baseline's scores, so that a costly one can give way to a trivial one."""

    def __init__(self, config: Settings, examples: ExampleSet, spec: TableSpec, candidate: StoredModel) -> None:
        self.config, self.examples, self.spec, self.candidate = config, examples, spec, candidate

    def columns(self) -> list[Column]:
        """Those that a scorer gets typed."""
        return [self.spec[name] for name in self.config.roles().named]

    def metrics(self) -> list[Metric]:
        """The kind's metrics, the primary one first."""
        raise NotImplementedError

    def scorer(self, model: StoredModel) -> ScoreFn:
        """The function that scores batches with a model. It is made once on each worker.

        This method or the function raises InputError for a model that these rows do not fit.
        """
        raise NotImplementedError

    def baseline(self) -> ScoreFn:
        """The same for the trivial model that any candidate must beat."""
        raise NotImplementedError

    def contract_changes(self, champion: StoredModel, edits: JobEdits) -> Iterator[ContractChange]:
        """What a client of the champion would notice. Ingestion keeps the inputs, unless the job asks for others."""
        if champion.config.kind != self.config.kind:
            yield ContractChange(
                message=f"The kind of model changes from {champion.config.kind} to {self.config.kind}.", asked=True
            )
        before, now = (set(model.plan.table.features) for model in (champion, self.candidate))
        logs = (
            log
            for model in (champion, self.candidate)
            if model.plan.table.events
            for log in model.plan.table.events.logs
        )
        derived = {feature.name: log.name for log in logs for feature in log.features}
        if changed := sorted({derived[name] for name in before ^ now if name in derived}):
            message = f"The SavedModel takes other features from {', '.join(changed)}; `refit features` writes them."
            yield ContractChange(message=message, asked=True)
        if added := sorted(now - before - derived.keys()):
            yield ContractChange(message=f"Clients must now send {', '.join(map(repr, added))} too.", asked=True)
        if dropped := sorted(before - now - derived.keys()):
            yield ContractChange(message=f"The model no longer takes {', '.join(map(repr, dropped))}.", asked=True)

    def details(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Details:
        """`totals` has `candidate`, `baseline` and perhaps `champion`. Kept outputs are columns `MODEL.NAME`."""
        return Details()
