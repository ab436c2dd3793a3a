"""`refit export`: writes a stored version in another runtime's format, once its answers there have been checked.

A kind brings its own exporters. `mlflow_model` is the one that suits every kind.
"""

from __future__ import annotations

import functools
import os
import pkgutil
import tempfile
from pathlib import Path

from refit_components.kind import kind_named
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job

_FOR_ANY_KIND = {"mlflow": "refit_pipelines.export.mlflow_model:export"}


def write_export(job: Job, model: StoredModel, format_: str, output: Path) -> str:
    """Exports a model, and returns a sentence on how it was checked.

    A file may be replaced; a folder with anything in it is not.
    """
    own = kind_named(model.config.kind).exports
    if format_ not in own and format_ not in _FOR_ANY_KIND:
        formats = " or ".join([*own, *_FOR_ANY_KIND])
        raise InputError(f"--format {format_} cannot express a model of the kind {model.config.kind}; use {formats}.")
    if output.is_dir() and any(output.iterdir()):
        raise InputError(f"--output {output} is a folder with files in it; name a new one.")
    output = output.resolve()
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".refit-", dir=output.parent)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write --output {output}: {error.strerror}.") from None
    with scratch:
        if format_ in own:
            export = pkgutil.resolve_name(own[format_])
        else:
            export = functools.partial(pkgutil.resolve_name(_FOR_ANY_KIND[format_]), job)
        checked: str = export(model, draft := Path(scratch.name, "export"))
        if output.exists() and not (output.is_dir() if draft.is_dir() else output.is_file()):
            wanted = "folder" if draft.is_dir() else "file"
            raise InputError(f"--output {output} exists and is not a {wanted}, which --format {format_} writes.")
        os.replace(draft, output)
    return checked
