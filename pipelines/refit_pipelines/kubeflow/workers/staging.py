"""KFP gives a step copies of its artifacts on its own disk. The workers get theirs on a volume."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from refit_components.crew.orders import Orders
from refit_models.errors import InputError

_ABANDONED_SECONDS = 7 * 86400


@contextlib.contextmanager
def staged(orders: Orders, folder: Path) -> Iterator[tuple[Path, Orders]]:
    """`folder` belongs to one training. After a failure only its checkpoints stay, for the step's next try."""
    _sweep(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        own = Path(tempfile.mkdtemp(prefix="try-", dir=folder))
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set kubeflow.staging to a folder that the step may write."
        ) from None
    examples = Path(orders.train_files[0]).parents[1]
    inputs = {"transform_graph_path": orders.transform_graph_path, "base_model": orders.base_model}
    outputs = {"serving_model_dir": orders.serving_model_dir, "model_run_dir": orders.model_run_dir}
    moved = {
        **{key: str(own / key) for key, path in (inputs | outputs).items() if path},
        "train_files": [str(own / "examples" / Path(path).relative_to(examples)) for path in orders.train_files],
        "eval_files": [str(own / "examples" / Path(path).relative_to(examples)) for path in orders.eval_files],
        "custom_config": orders.custom_config | {"checkpoint_dir": str(folder / "checkpoints")},
    }
    try:
        for key, path in (inputs | {"examples": str(examples)}).items():
            if path:
                _copy(Path(path), own / key)
        yield own, orders.model_copy(update=moved)
        for key, path in outputs.items():
            _copy(own / key, Path(path))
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


def _copy(source: Path, target: Path) -> None:
    """Contents only, as some volumes refuse to set modes and times. `source` may be missing."""
    for file in filter(Path.is_file, source.rglob("*")):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
