"""The local folder in which a job's runs keep TFX's artifacts, ML Metadata, checkpoints and ingested files.

With a remote Beam runner, the artifacts and the ingested files lie where its workers reach them.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.storage import Store, close_to_others, looks_like_a_glob
from refit_models.core.errors import InputError
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import Registry
from refit_pipelines.runner.planning import CACHE, QUERIES

_CHECKPOINTS, _ARTIFACTS = "checkpoints", "artifacts"
_ABANDONED_SECONDS = 7 * 86400


class Workspace:
    """A job's work folder. All of it may be deleted between runs, and none of it is open to other accounts."""

    def __init__(self, registry: Registry, remote: str | None = None) -> None:
        if registry.store.is_local and not looks_like_a_glob(registry.store.location()):
            self.folder = Path(registry.store.location("work"))
        else:
            caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self.folder = caches / "refit" / hashlib.sha256(registry.store.location().encode()).hexdigest()[:16]
        self.query_results = str(self.folder / QUERIES)
        self._remote = Store(remote, "beam.temp_location") if remote else None
        self._cache = self._remote.location(CACHE) if self._remote else str(self.folder / CACHE)

    def artifacts(self, work: Path, plan: RunPlan) -> str:
        """The pipeline root of the run that has claimed `work`."""
        return self._remote.location(f"{_ARTIFACTS}/{plan.run}") if self._remote else str(work / _ARTIFACTS)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Runs that share a workspace take turns. The system frees the lock of one that is killed."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            close_to_others(self.folder)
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
            try:
                yield
            finally:
                shutil.rmtree(self.query_results, ignore_errors=True)
                Store(self.folder).keep_private()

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
        for other in {*self.folder.glob(f"{prefix}-*"), *self.folder.glob("trial-*")} - {work}:
            shutil.rmtree(other, ignore_errors=True)
        if resumed := _interrupted(work, plan, state):
            plan = resumed
        else:
            _start_afresh(work)
            plan = plan.model_copy(update={"cache": self._cache})
            plan.write(str(work))
        try:
            yield work, plan
        except Exception as error:
            # TFX's files are not synced, so what a power cut left of them could fail every later run.
            if resumed and not isinstance(error, InputError):
                (work / "plan.json").unlink(missing_ok=True)
            raise
        # All of this holds users' rows. Only the files of spans are of use to the next night.
        shutil.rmtree(work, ignore_errors=True)
        if not (plan.replayed or any(file.in_a_span for file in itertools.chain(plan.files, *plan.logs.values()))):
            with contextlib.suppress(InputError):  # a job needs no right to delete
                Store(self._cache).remove()
        if self._remote:
            _drop_artifacts(self._remote, plan)


def _drop_artifacts(remote: Store, plan: RunPlan) -> None:
    """Deletes this run's artifacts, and those of runs that failed long ago. A newer run may be under way."""
    for run in remote.names(_ARTIFACTS):
        if run == plan.run or remote.age(f"{_ARTIFACTS}/{run}") > _ABANDONED_SECONDS:
            remote.remove(f"{_ARTIFACTS}/{run}")


def _interrupted(work: Path, plan: RunPlan, state: State) -> RunPlan | None:
    try:
        earlier = RunPlan.read(str(work))
    except (FileNotFoundError, ValueError):
        return None
    # A log that has lost events can come to the same length twice.
    same = (earlier.champion, earlier.anchor) == (plan.champion, plan.anchor) and earlier.run not in state.lost
    return earlier if same else None


def _start_afresh(work: Path) -> None:
    """Empties the folder. Checkpoints stay, as each says what it is of."""
    work.mkdir(exist_ok=True)
    for path in work.iterdir():
        if path.name != _CHECKPOINTS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
