"""The local folder in which a job's runs keep TFX's artifacts, ML Metadata, checkpoints and ingested files."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_models.errors import InputError
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import Registry

_CHECKPOINTS = "checkpoints"


class Workspace:
    """All of it may be deleted between runs."""

    def __init__(self, registry: Registry) -> None:
        if registry.store.is_local:
            self.folder = Path(registry.store.location("work"))
        else:
            caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self.folder = caches / "refit" / hashlib.sha256(registry.store.location().encode()).hexdigest()[:16]
        self._cache = self.folder / "ingested"

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Runs that share a workspace take turns. The system frees the lock of one that is killed."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = (self.folder / "lock").open("w")
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
                raise
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Give another --root.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.warn("Another run of this job is in progress; waiting for it.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def claim(self, plan: RunPlan, state: State) -> Iterator[tuple[Path, RunPlan]]:
        """The run's folder and plan: an interrupted run's, if it had the same inputs and registry."""
        identity = [
            plan.fingerprint,
            plan.forced,
            plan.stale is None,
            [file.path for file in plan.files],
            str(self.folder),
        ]
        prefix = "trial" if plan.trial else "run"  # so that a trial leaves an interrupted run's checkpoints alone
        work = (
            self.folder / f"{prefix}-{len(state.events) + 1}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
        )
        for other in set(self.folder.glob(f"{prefix}-*")) - {work}:
            shutil.rmtree(other, ignore_errors=True)
        if resumed := _interrupted(work, plan, state):
            plan = resumed
        else:
            _start_afresh(work)
            plan = plan.model_copy(update={"cache": str(self._cache)})
            plan.write(str(work))
        try:
            yield work, plan
        except Exception as error:
            # TFX's files are not synced, so what a power cut left of them could fail every later run.
            if resumed and not isinstance(error, InputError):
                (work / "plan.json").unlink(missing_ok=True)
            raise
        if plan.trial:
            shutil.rmtree(work)
        else:
            self._tidy(work)

    def _tidy(self, work: Path) -> None:
        """After a finished run: drops its checkpoints, and the ingested files that it had no use for."""
        shutil.rmtree(work / _CHECKPOINTS, ignore_errors=True)
        since = (work / "plan.json").stat().st_mtime
        used = {entry.stem for entry in self._cache.glob("*.json") if entry.stat().st_mtime >= since}
        for path in self._cache.glob("*"):
            if path.stem not in used:
                path.unlink()


def _interrupted(work: Path, plan: RunPlan, state: State) -> RunPlan | None:
    try:
        earlier = RunPlan.read(str(work))
    except (FileNotFoundError, ValueError):
        return None
    # A log that has lost events can come to the same length twice.
    same = (earlier.champion, earlier.anchor) == (plan.champion, plan.anchor) and earlier.run not in state.lost
    return earlier if same else None


def _start_afresh(work: Path) -> None:
    """Checkpoints stay, as each says what it is of."""
    work.mkdir(exist_ok=True)
    for path in work.iterdir():
        if path.name != _CHECKPOINTS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
