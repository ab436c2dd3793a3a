"""What the first step freezes for all the others: the files, and what the registry said at that moment."""

from __future__ import annotations

from collections.abc import Sequence

from refit_components.data.config import DataConfig
from refit_components.data.files import DataFile
from refit_components.data.spec import IngestRequest, Roles, SplitRule, TableSpec
from refit_components.gate.spans import SpanVerdict
from refit_components.runtime.storage import Store
from refit_models.core.config import Config

STATISTICS_FILE, SCHEMA_FILE = "FeatureStats.pb", "schema.pbtxt"
"""TFX's names, which they keep in the registry. The champion's statistics are in the plan's artifact too."""
ASSETS, SETTINGS_FILE = "assets.extra/refit", "settings.json"
"""In a SavedModel, the folder of what Refit keeps of it, and in that the job's `model` section."""
REFERENCE = "reference"
"""The folder of what a version keeps for later gates: in its evaluation, and beside each copy of the champion."""
VERSION_FILE = "version"
"""Beside a copy of the champion from the registry, its number. The Evaluator keeps that of the one it met."""


class JobEdits(Config):
    """How the job differs from the champion's. Only a change made on purpose excuses the champion from a test."""

    keys: tuple[str, ...] = ()
    """Dotted, as `--set` takes them."""
    reshaped: bool = False
    """Whether the rows, the columns or the split are to be read otherwise."""
    retargeted: bool = False
    """Whether the model is to answer another question, so that the champion's labels say nothing of tonight's."""
    was_excluded: tuple[str, ...] = ()


class SpanHistory(Config):
    """What the log says of spans."""

    known_files: tuple[str, ...] = ()
    """The digests of the files that the champion was made from."""
    doubted: dict[str, SpanVerdict] = {}  # noqa: RUF012
    """By digest, the spans that a run found spoilt or repeated."""
    accepted: tuple[str, ...] = ()
    """The digests of those that a person accepted."""


class RunPlan(Config):
    files: tuple[DataFile, ...]
    run: str = ""
    """An id that makes a repeated commit harmless."""
    started: float = 0
    fingerprint: str = ""
    """Of the files' contents, the job and the library versions."""
    recipe: str = ""
    """Of the files' contents and the job's `data` and `model`: equal for runs that train the same model."""
    libraries: dict[str, str] = {}  # noqa: RUF012
    unchanged: bool = False
    forced: bool = False
    champion: int | None = None
    anchor: int | None = None
    """None also where the champion is the anchor."""
    pinned: TableSpec | None = None
    last_split: SplitRule | None = None
    cache: str | None = None
    """A folder, on a disk or in a bucket, in which ingested files outlast the run."""
    stale: str | None = None
    """Why the data seems to have stopped arriving."""
    warnings: tuple[str, ...] = ()
    """Those given while the files were listed."""
    trial: bool = False
    """Whether the run may add no version."""
    edits: JobEdits = JobEdits()
    history: SpanHistory = SpanHistory()
    reference_rows: int = 0

    def request(self, data: DataConfig, roles: Roles, slices: Sequence[str]) -> IngestRequest:
        known = frozenset(self.history.known_files)
        return IngestRequest(data, roles, tuple(slices), self.pinned, self.last_split, self.edits.was_excluded, known)

    @staticmethod
    def read(uri: str) -> RunPlan:
        return RunPlan.model_validate_json(Store(uri).read("plan.json"))

    def write(self, uri: str) -> None:
        Store(uri).write("plan.json", self.model_dump_json().encode())
