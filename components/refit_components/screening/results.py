"""What the screening found, as it is stored with the examples and with each version's reference rows."""

from __future__ import annotations

from pathlib import Path

from refit_components.data.spans import Agreement, SpanVerdict
from refit_components.plan import JobEdits
from refit_components.runtime.storage import Store
from refit_models.core.config import Config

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
