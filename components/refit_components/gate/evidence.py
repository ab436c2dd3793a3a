"""An evaluation as it is stored, in the Evaluator's artifact and with each version.

What the screening found, as it is stored with the examples and with each version's reference rows.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import Field

from refit_components.figures import ReportFigure
from refit_components.gate.spans import Agreement, SpanVerdict
from refit_components.plan import JobEdits
from refit_components.runtime.storage import Store
from refit_models.core.config import Config


class Estimate(Config):
    """A metric, with its 95% bootstrap interval. None where it is undefined or not finite."""

    value: float | None
    low: float | None = None
    high: float | None = None


Estimates = dict[str, dict[str, Estimate]]
"""By model (`candidate`, `baseline`, `champion`, `anchor`) and metric."""


class Slice(Config):
    column: str
    value: str
    units: int
    estimates: Estimates


class Gap(Config):
    """How much worse than another model the candidate is in the primary metric: the 5% and 95% bootstrap points."""

    low: float
    high: float


class Measurements(Config):
    higher_is_better: dict[str, bool]
    """For each metric, the primary one first."""
    baseline: str
    units: int
    groups: int
    """How many independent parts the bootstrap had."""
    estimates: Estimates
    gaps: dict[str, Gap] = Field(default_factory=dict)
    newest_span: Gap | None = None
    """To the baseline, on the newest of several spans."""
    slices: tuple[Slice, ...] = ()
    absent: dict[str, str] = Field(default_factory=dict)
    """Why the champion or the anchor was not compared."""

    @property
    def primary(self) -> str:
        return next(iter(self.higher_is_better))

    @property
    def candidate_metrics(self) -> dict[str, float | None]:
        return {name: estimate.value for name, estimate in self.estimates["candidate"].items()}


class Difference(Config):
    """A metric, less that of the model it is compared with, by the paired bootstrap."""

    value: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    p_value: float
    """Two-sided, for no difference."""


class Comparison(Config):
    """Stored versions, by number, and other systems, by file. Each inner key is a metric."""

    estimates: dict[int | str, dict[str, Estimate]]
    differences: dict[int | str, dict[str, Difference]] = Field(default_factory=dict)
    """From the first of `estimates`, for each of the others."""
    signatures: dict[str, str] = Field(default_factory=dict)


class Verdict(Config):
    passed: bool
    reasons: tuple[str, ...]
    """Of a rejection, what failed."""
    anchors: bool
    """Whether the candidate, if promoted, becomes the anchor."""
    needs_a_person: bool = False
    """Whether it was rejected for a change that may be real, which only a person can accept."""
    blames_data: bool = False
    """Whether it was rejected for something that tonight's new rows must have caused."""

    def overruled(self, *reasons: str, needs_a_person: bool = False, blames_data: bool = False) -> Verdict:
        """Rejected for these reasons first, if there are any."""
        if not reasons:
            return self
        return Verdict(
            passed=False,
            reasons=(*reasons, *(() if self.passed else self.reasons)),
            anchors=self.anchors,
            needs_a_person=self.needs_a_person or needs_a_person,
            blames_data=self.blames_data or blames_data,
        )

    def noting(self, *notes: str) -> Verdict:
        return self.model_copy(update={"reasons": (*self.reasons, *notes)})


class ReferenceScores(Config):
    """The primary metric on the rows that the champion was judged on."""

    metric: str
    units: int
    candidate: float
    champion: float
    baseline: float
    collapsed: bool
    """Whether the candidate has lost most of the champion's lead over the baseline."""
    worse: bool
    """Whether it has lost a part of it that is significant, but could be drift."""


class Evaluation(Config):
    measurements: Measurements
    verdict: Verdict
    reference: ReferenceScores | None = None
    doubts: tuple[str, ...] = ()
    """Signs of wrong data that are too weak to reject a model by themselves."""
    facts: dict[str, str | int | float] = Field(default_factory=dict)
    figures: Annotated[tuple[ReportFigure, ...], Field(alias="exhibits")] = ()
    rows: dict[str, int] | None = None
    """For each split."""

    @staticmethod
    def read(folder: Path) -> Evaluation:
        return Evaluation.model_validate_json((folder / "evaluation.json").read_bytes())

    def write(self, folder: Path) -> None:
        (folder / "evaluation.json").write_bytes(self.model_dump_json().encode())


SCREENING = "screening"
"""The folder in an `Examples` artifact of Refit's own pipeline."""
NEWEST_ROWS = "newest"
"""In it, a sample of the newest rows as the split `train`, and of any new files of `data.eval` as the split `eval`."""
_FILE = "screening.json"


class Stretch(Config):
    """In a time split, the rows of an unusual span: from and to these Unix times."""

    span: SpanVerdict
    start: float
    end: float


class Screening(Config):
    spans: tuple[SpanVerdict, ...] = ()
    """Those that are new to the champion."""
    objections: tuple[str, ...] = ()
    """Why no model of this data may be promoted until a person accepts it."""
    doubts: tuple[str, ...] = ()
    """Signs that are too weak to reject a model by themselves."""
    idle: bool = False
    """Whether all that is new was left out while the window moved on, so that the candidate has only lost rows."""
    unproven: tuple[Stretch, ...] = ()
    """Unusual rows in `eval` or `validation`. The final fit learns them only if the judged model has."""
    suspects: tuple[SpanVerdict, ...] = ()
    """Unusual spans that this candidate may be the first to learn, and after which the data is as usual again."""
    used_files: tuple[str, ...] = ()
    """Their paths."""
    newest_data: str | None = None

    identity: tuple[str, ...] = ()
    """The columns that the digest's keys are hashes of."""
    relabelled: float = 0
    """The share of the champion's rows that have another label tonight."""
    eval_overlap: float = 0
    """The share of the rows in the files of `data.eval` that the training files hold too."""
    standards: tuple[Agreement, ...] = ()
    """On the last few spans, the agreement of whichever model was in service when they came."""
    changed_since: int | None = None
    """The first span after the last abrupt change. Older rows no longer say what a right answer is."""
    first_current_part: str = ""
    """The files of examples from this name on hold the rows since then."""

    edits: JobEdits = JobEdits()
    reference_rows: int = 0

    @staticmethod
    def read(folder: str | Path) -> Screening | None:
        """None for the examples of another pipeline, and for a version in format 1."""
        store = Store(folder)
        return Screening.model_validate_json(store.read(_FILE)) if store.exists(_FILE) else None

    def write(self, folder: str | Path) -> None:
        Store(folder).write(_FILE, self.model_dump_json().encode())
