"""Any version as an MLflow `pyfunc` model. Stored exports name this module as their loader, so it cannot move."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from refit_components.data.config import DataConfig
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.serving.predictor import Predictor

_MODEL, _READING = "saved_model", "reading.json"
_TRIAL_ROWS = 20


class _PyfuncModel:
    """What MLflow holds of a loaded export."""

    def __init__(self, folder: Path) -> None:
        data = DataConfig.model_validate_json((folder / _READING).read_bytes())
        self._predictor = Predictor(StoredModel(folder / _MODEL), data)

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Answers as `refit_pipelines.Model.predict` does."""
        if isinstance(model_input, pd.DataFrame):
            return self._predictor.answer(model_input).frame(model_input.index)
        return self._predictor.answer([model_input] if isinstance(model_input, Mapping) else model_input).dicts()


def _load_pyfunc(path: str) -> _PyfuncModel:
    """Loads an export. MLflow calls this name."""
    return _PyfuncModel(Path(path))


def export(job: Job, model: StoredModel, folder: Path) -> str:
    """Writes the export to `folder`, loads it through MLflow, and compares its answers with the SavedModel's."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.pyfunc

    # Only what decides how a cell is read: the job's paths mean nothing where the model goes.
    reading = DataConfig(train="none", **job.data.model_dump(include={"missing", "replace", "decimal", "day_first"}))
    with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
        shutil.copytree(model.path, Path(scratch, "refit", _MODEL), copy_function=shutil.copyfile)
        Path(scratch, "refit", _READING).write_bytes(reading.model_dump_json(exclude_unset=True).encode())
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=os.path.join(scratch, "refit"),
            pip_requirements=[f"tfx-refit=={importlib.metadata.version('tfx-refit')}"],
        )
    predictor = Predictor(model, job.data)
    rows = predictor.trial_rows(_TRIAL_ROWS)
    if mlflow.pyfunc.load_model(str(folder)).predict(rows) != predictor.answer(rows).dicts():
        raise InputError("MLflow cannot express this model: its answers are not the SavedModel's.")
    return f"MLflow gave the SavedModel's answers for {_TRIAL_ROWS} trial rows."
