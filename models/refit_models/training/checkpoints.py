"""Saves the state of a training run, so that a run that was killed can resume.

checkpointer = Checkpointer(folder / "checkpoint.npz", fingerprint, group, seconds=30)
if checkpoint := checkpointer.load():
    step, weights = checkpoint.metadata["step"], checkpoint.arrays
while step < steps:
    ...
    if checkpointer.is_due():
        checkpointer.save({"step": step}, weights)
"""

import hashlib
import json
import logging
import time
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.training.arrays import StoredArrays, UnreadableFileError, load_arrays, reading, save_arrays

FORMAT = 2
_SLOW_SAVE_SECONDS = 1.0
_PAUSE_AFTER_SLOW_SAVE = 9  # times as long as the save took, which keeps saving to a tenth of the run

_logger = logging.getLogger("refit")


def run_fingerprint(settings: str, arrays: Iterable[np.ndarray], group: Group = SINGLE_WORKER) -> str:
    """Returns 16 hex digits that identify a run, so that it resumes from no other run's checkpoint.

    Args:
        settings: Whatever decides the result and is no array, as text. Leave out what may change when a run resumes,
            such as the number of threads.
        arrays: The data and the starting point.
        group: Give it if each worker has arrays of its own. Every worker must then call this, and all get the same
            answer. Without it, a run may resume with another number of workers.
    """
    digest = hashlib.sha256(settings.encode())
    for array in arrays:
        digest.update(array.ravel().data)
    digests = group.all_gather(np.frombuffer(digest.digest(), np.uint8))
    return hashlib.sha256(np.concatenate(digests).data).hexdigest()[:16]


class Checkpointer:
    """Keeps one checkpoint, the newest, in one file. Every worker reads it, and only the chief writes it.

    Args:
        path: The file. Put the fingerprint in its name if runs that share a folder must not replace each other's.
        fingerprint: Stands for the data, the settings and the starting point, and is the same on every worker.
            `run_fingerprint` makes one. A checkpoint with another is not resumed, and the next save replaces it.
        group: The workers of the run.
        seconds: The time between checkpoints, for `is_due`.
    """

    def __init__(
        self, path: Path, fingerprint: str | int, group: Group = SINGLE_WORKER, *, seconds: float = 0.0
    ) -> None:
        self.path = path
        self._fingerprint = fingerprint
        self._group = group
        self._seconds = seconds
        self._due_at = time.monotonic() + seconds

    def load(self) -> StoredArrays | None:
        """Returns this run's checkpoint, or None to start afresh. Every worker must call it, and all get the same.

        A damaged checkpoint is renamed to `NAME.damaged`, with a warning on the `refit` logger.

        Raises:
            InputError: The checkpoint has a newer format, or the workers found different checkpoints.
        """
        checkpoint, damage = None, None
        try:
            checkpoint = self._read()
        except UnreadableFileError as error:
            damage = error
        # This waits for every worker, so the chief never renames or replaces a file that another is still reading.
        self._check_that_workers_agree(checkpoint)
        if damage and self._group.is_chief:
            _set_aside(damage)
        if checkpoint:
            _logger.info("Training resumes from its checkpoint.")
        self._due_at = time.monotonic() + self._seconds
        return checkpoint

    def is_due(self) -> bool:
        """Whether it is time to save. Only ever true on the chief, so no collective may depend on it."""
        return self._group.is_chief and time.monotonic() >= self._due_at

    def save(self, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Replaces the checkpoint, due or not. A kill leaves the previous one in use. Only the chief does anything.

        `metadata` is JSON. It should say how far the run has come, since workers compare checkpoints by it.
        """
        if not self._group.is_chief:
            return
        started = time.monotonic()
        save_arrays(self.path, arrays, {"fingerprint": self._fingerprint, "state": metadata}, format_number=FORMAT)
        finished = time.monotonic()
        self._due_at = finished + self._seconds
        if finished - started > _SLOW_SAVE_SECONDS:
            self._due_at += _PAUSE_AFTER_SLOW_SAVE * (finished - started)

    def _read(self) -> StoredArrays | None:
        if not self.path.exists():
            return None
        header, arrays = load_arrays(self.path, format_number=FORMAT)
        with reading(self.path):
            return StoredArrays(header["state"], arrays) if header["fingerprint"] == self._fingerprint else None

    def _check_that_workers_agree(self, checkpoint: StoredArrays | None) -> None:
        """Compares the workers' metadata by checksum. Workers that resumed at different steps would hang or diverge."""
        checksum = zlib.crc32(json.dumps(checkpoint.metadata, sort_keys=True).encode()) if checkpoint else -1
        checksums = np.concatenate(self._group.all_gather(np.array([checksum], np.int64)))
        if np.any(checksums != checksum):
            raise InputError(
                f"The workers found different checkpoints in {self.path.parent}. Give a folder that they all see."
            )


def _set_aside(damage: UnreadableFileError) -> None:
    """Renames a damaged checkpoint, which keeps it for a look at what went wrong, and warns."""
    new_path = damage.path.with_name(f"{damage.path.name}.damaged")
    if damage.path.exists():
        damage.path.replace(new_path)
    _logger.warning(
        "The checkpoint %s is damaged (%s). It was renamed to %s, and training starts afresh.",
        damage.path,
        damage.reason,
        new_path.name,
    )
