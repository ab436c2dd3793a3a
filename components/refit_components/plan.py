"""What the first step freezes for all the others: the files, and what the registry said at that moment."""

from __future__ import annotations

from pathlib import Path

from refit_components.data.sources.files import DataFile
from refit_components.data.spec import SplitRule, TableSpec
from refit_models.config import Config

STATISTICS_FILE, SCHEMA_FILE = "FeatureStats.pb", "schema.pbtxt"
"""TFX's names, which they keep in the registry and, for the champion, in the plan's artifact."""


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
    """A folder in which ingested files outlast the run."""
    stale: str | None = None
    """Why the data seems to have stopped arriving."""

    @staticmethod
    def read(uri: str) -> RunPlan:
        return RunPlan.model_validate_json(Path(uri, "plan.json").read_bytes())

    def write(self, uri: str) -> None:
        Path(uri, "plan.json").write_bytes(self.model_dump_json().encode())
