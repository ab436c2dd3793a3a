"""The two checkpoints of a recommender's run: that of the search, and that of the final fit."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refit_models.training.checkpoints import Checkpointer
from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.interactions import InteractionLog
from refit_models.wals.solver.checkpoints import checkpointer_in


def search_and_fit_checkpointers(
    folder: Path, config: RecommenderConfig, log: InteractionLog, parent: Sequence[Factors], seconds: float
) -> tuple[Checkpointer, Checkpointer]:
    """Each problem has a subfolder of its own, so that runs which share `folder` keep their checkpoints."""
    fingerprint = _fingerprint(config, log, parent)
    return (
        checkpointer_in(folder / fingerprint / "search", fingerprint, log.train.group, seconds),
        checkpointer_in(folder / fingerprint / "fit", fingerprint, log.train.group, seconds),
    )


def _fingerprint(config: RecommenderConfig, log: InteractionLog, parent: Sequence[Factors]) -> str:
    """Of the settings, every worker's pairs and the starting point."""
    local = hashlib.sha256(config.model_dump_json(exclude={"threads"}).encode())
    parent_vectors = [side.vectors for side in parent]
    pairs = *log.train.arrays, *log.validation.arrays
    for array in (np.array(log.train.shape), *pairs, *parent_vectors, *log.side.arrays):
        local.update(np.ascontiguousarray(array).data)
    digests = log.train.group.all_gather(np.frombuffer(local.digest(), np.uint8))
    return hashlib.sha256(np.concatenate(digests).data).hexdigest()[:16]
