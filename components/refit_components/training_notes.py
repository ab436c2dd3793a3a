"""What a training leaves in the Trainer's `model_run` artifact, for the record and the report.

It is apart from `training` because its readers must not import TensorFlow.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from refit_components.figures import ReportFigure
from refit_models.core.config import Config


class TrainingNotes(Config):
    """Whether a training started from the champion, what it settled by itself, and the figures that it drew."""

    warm: bool
    chosen: dict[str, Any]
    figures: Annotated[tuple[ReportFigure, ...], Field(alias="exhibits")]

    @staticmethod
    def read(folder: Path) -> TrainingNotes:
        return TrainingNotes.model_validate_json((folder / "training.json").read_bytes())

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "training.json").write_bytes(self.model_dump_json().encode())
