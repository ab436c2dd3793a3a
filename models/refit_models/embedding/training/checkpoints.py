"""Where an embedding model's checkpoint is kept, and what makes it belong to a run."""

import hashlib
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

from refit_models.core.distributed.group import Group
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.network.model import FORMAT, EmbeddingModel
from refit_models.embedding.training.statistics import EmbeddingStatistics
from refit_models.training.arrays import StoredArrays, load_arrays, reading
from refit_models.training.checkpoints import Checkpointer


@dataclass(frozen=True)
class CheckpointSettings:
    """Where training keeps its state, and how often. It resumes from there if data and settings are the same."""

    folder: Path
    seconds: float = 30.0


def open_checkpointer(
    settings: CheckpointSettings,
    model: EmbeddingModel,
    config: EmbeddingConfig,
    statistics: EmbeddingStatistics,
    group: Group,
) -> Checkpointer:
    """The checkpointer of the run that starts from `model`. Runs that share a folder each have a file."""
    fingerprint = _fingerprint(model, config, statistics)
    return Checkpointer(
        settings.folder / f"embedding-{fingerprint}.npz",
        fingerprint,
        group,
        seconds=settings.seconds,
        read_format_1=lambda: _read_format_1(settings.folder / f"checkpoint-{fingerprint}.npz"),
    )


def _fingerprint(model: EmbeddingModel, config: EmbeddingConfig, statistics: EmbeddingStatistics) -> str:
    """Differs when the data, the settings or the starting point do. The accelerator may change."""
    digest = hashlib.sha256(f"{FORMAT} {statistics.digest} {config.model_dump_json(exclude={'accelerator'})}".encode())
    for array in itertools.chain(model.slot_keys.values(), model.tables.values(), model.weights.values()):
        digest.update(array.ravel().data)
    return digest.hexdigest()[:16]


def _read_format_1(path: Path) -> StoredArrays | None:
    # Released in format 1: no header, and the progress as JSON in an array.
    if not path.exists():
        return None
    arrays = load_arrays(path, format_number=None).arrays
    with reading(path):
        return StoredArrays(json.loads(arrays.pop("progress/json").item()), arrays)
