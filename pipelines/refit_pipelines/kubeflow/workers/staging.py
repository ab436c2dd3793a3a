"""KFP gives a step copies of its artifacts on its own disk. The workers get theirs on a volume."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.storage import Store
from refit_models.errors import InputError

_ABANDONED_SECONDS = 7 * 86400


@contextlib.contextmanager
def staged(arguments: WorkerArguments, folder: Path) -> Iterator[tuple[Path, WorkerArguments]]:
    """`folder` belongs to one training. After a failure only its checkpoints stay, for the step's next try."""
    _sweep(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        own = Path(tempfile.mkdtemp(prefix="try-", dir=folder))
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set kubeflow.staging to a folder that the step may write."
        ) from None
    examples = Path(arguments.train_files[0]).parents[1]
    inputs = {"transform_graph_path": arguments.transform_graph_path, "base_model": arguments.base_model}
    outputs = {"serving_model_dir": arguments.serving_model_dir, "model_run_dir": arguments.model_run_dir}
    moved = {
        **{key: str(own / key) for key, path in (inputs | outputs).items() if path},
        "train_files": [str(own / "examples" / Path(path).relative_to(examples)) for path in arguments.train_files],
        "eval_files": [str(own / "examples" / Path(path).relative_to(examples)) for path in arguments.eval_files],
        "custom_config": arguments.custom_config | {"checkpoint_dir": str(folder / "checkpoints")},
    }
    try:
        for key, path in (inputs | {"examples": str(examples)}).items():
            if path:
                Store(path).download("", own / key)
        yield own, arguments.model_copy(update=moved)
        for key, path in outputs.items():
            Store(own).download(key, Path(path))
    finally:
        shutil.rmtree(own, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def _sweep(folder: Path) -> None:
    """Deletes what killed tries of this training staged, and what other trainings gave up long ago."""
    for earlier in folder.glob("try-*"):
        shutil.rmtree(earlier, ignore_errors=True)
    for other in set(folder.parent.glob("*")) - {folder}:
        with contextlib.suppress(FileNotFoundError):  # it is in use
            if max(path.stat().st_mtime for path in (other, *other.rglob("*"))) < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
