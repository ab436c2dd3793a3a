"""Any version as an MLflow `pyfunc` model. Stored exports name this module as their loader, so it cannot move."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from refit_components.data.config import DataConfig
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.serving.predictor import Predictor

_MODEL, _READING = "saved_model", "reading.json"
_TRIAL_ROWS = 20
_PARAMETERS = {"top": 10, "query": "", "only": ["*"], "never": [""]}  # a recommender's, with their defaults
_PACKAGES, _CACHES = ("refit_components", "refit_models", "refit_pipelines"), shutil.ignore_patterns("__pycache__")


class _PyfuncModel:
    """What MLflow holds of a loaded export."""

    def __init__(self, folder: Path) -> None:
        data = DataConfig.model_validate_json((folder / _READING).read_bytes())
        self._predictor = Predictor(StoredModel(folder / _MODEL), data)

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Answers as `refit_pipelines.Model.predict` does. MLflow makes a DataFrame of most inputs first."""
        options = {name: value for name, value in (params or {}).items() if value != _PARAMETERS.get(name)}
        if isinstance(model_input, Mapping):  # a row, or from `instances` or `inputs` its columns
            model_input = pd.DataFrame(model_input) if _is_columnar(model_input) else [model_input]
        if isinstance(model_input, pd.DataFrame):
            return self._predictor.answer(model_input, **options).frame(model_input.index)
        return self._predictor.answer(model_input, **options).dicts()


def _is_columnar(fields: Mapping[str, Any]) -> bool:
    return all(isinstance(value, np.ndarray) for value in fields.values())


def _load_pyfunc(path: str) -> _PyfuncModel:
    """Loads an export. MLflow calls this name."""
    _read_any_type_as_text()
    return _PyfuncModel(Path(path))


@functools.cache
def _read_any_type_as_text() -> None:
    """Lets MLflow's server read CSV for a signature of the type `any`, which it would refuse.

    No other signature will do: MLflow refuses a column of integers for a `double`, and one of numbers for a `string`.
    """
    from mlflow.types.schema import AnyType, Schema

    own = Schema.pandas_types

    def pandas_types(schema: Schema) -> list[Any]:
        is_any = all(isinstance(one, AnyType) for one in schema.input_types())
        return [np.dtype(object)] * len(schema.inputs) if is_any else own(schema)

    Schema.pandas_types = pandas_types  # type: ignore[assignment, method-assign]


def export(job: Job, model: StoredModel, folder: Path) -> str:
    """Writes the export to `folder`, loads it through MLflow, and compares its answers with the SavedModel's."""
    rows, expected = save(job.data, model, folder)
    import mlflow.pyfunc

    search_path = list(sys.path)
    try:
        found = mlflow.pyfunc.load_model(str(folder)).predict(rows)
    finally:
        sys.path[:] = search_path  # MLflow adds the export's copy of Refit
    if not found.equals(expected):
        raise InputError("MLflow cannot express this model: its answers are not the SavedModel's.")
    return f"MLflow gave the SavedModel's answers for {_TRIAL_ROWS} trial rows."


def save(data: DataConfig, model: StoredModel, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Writes the export, and returns the made-up rows and the answers from which its signature comes.

    It carries Refit's own code, which no package index need have, and pins the libraries that are installed beside it.
    """
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.pyfunc
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    predictor = Predictor(model, data)
    rows = pd.DataFrame(predictor.trial_rows(_TRIAL_ROWS), dtype=object)
    answers = predictor.answer(rows).frame(rows.index)
    # Refit types the cells itself, as it did in training. MLflow would turn 2.50 into 2.5, and refuse 3 for a number.
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in rows.columns])
    inferred = infer_signature(model_output=answers, params=_PARAMETERS if model.config.filters else None)
    # Only what decides how a cell is read: the job's paths mean nothing where the model goes.
    reading = DataConfig(train="none", **data.model_dump(include={"missing", "replace", "decimal", "day_first"}))
    with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
        shutil.copytree(model.path, Path(scratch, "refit", _MODEL), copy_function=shutil.copyfile)
        Path(scratch, "refit", _READING).write_bytes(reading.model_dump_json(exclude_unset=True).encode())
        code = [
            shutil.copytree(importlib.import_module(name).__path__[0], f"{scratch}/{name}", ignore=_CACHES)
            for name in _PACKAGES
        ]
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=os.path.join(scratch, "refit"),
            code_paths=code,
            signature=ModelSignature(inputs, inferred.outputs, inferred.params),
            pip_requirements=_pinned_libraries(),
        )
    return rows, answers


@functools.cache
def _pinned_libraries() -> list[str]:
    """Returns all that Refit and its extra `mlflow` need, however indirectly. Unpinned, pip cannot resolve TFX."""
    versions: dict[str, str] = {}
    waiting, seen = [("tfx-refit", "mlflow")], set()
    while waiting:
        if (needed := waiting.pop()) in seen:
            continue
        seen.add(needed)
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.distribution(needed[0])
            versions[needed[0]] = found.version
            for one in map(Requirement, found.requires or ()):
                if not one.marker or one.marker.evaluate({"extra": needed[1]}):
                    waiting += [(canonicalize_name(one.name), extra) for extra in one.extras or [""]]
    return [f"{name}=={version}" for name, version in sorted(versions.items()) if name != "tfx-refit"]
