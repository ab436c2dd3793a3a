"""Arrays and JSON on disk, in shards. The JSON is written last, so a folder without a whole one is not in use."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.errors import InputError

FORMAT = 1
_INDEX = "state.json"
Stored = tuple[dict[str, Any], dict[str, np.ndarray]]


def write_arrays(directory: Path, state: Mapping[str, Any], arrays: Mapping[str, np.ndarray], shards: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _INDEX).unlink(missing_ok=True)
    for name, array in arrays.items():
        for number, shard in enumerate(np.array_split(array, shards)):
            np.save(directory / f"{name}-{number}.npy", shard, allow_pickle=False)
    (directory / _INDEX).write_text(json.dumps({"format": FORMAT, "arrays": list(arrays), "shards": shards, **state}))


def read_arrays(directory: Path) -> Stored | None:
    """None if the folder was never finished."""
    try:
        state = json.loads((directory / _INDEX).read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    if state["format"] != FORMAT:
        raise InputError(f"{directory} has format {state['format']}, and this Refit reads {FORMAT}. Upgrade Refit.")
    return state, {
        name: np.concatenate([np.load(directory / f"{name}-{number}.npy") for number in range(state["shards"])])
        for name in state["arrays"]
    }


def write_checkpoint(directory: Path, state: Mapping[str, Any], arrays: Mapping[str, np.ndarray], shards: int) -> None:
    """Adds a checkpoint, and then removes the older ones."""
    older = _newest_first(directory)
    write_arrays(directory / f"checkpoint-{_number(older[0]) + 1 if older else 1}", state, arrays, shards)
    for folder in older:
        shutil.rmtree(folder)


def read_checkpoint(directory: Path) -> Stored | None:
    """The newest whole checkpoint, if there is one."""
    return next(filter(None, map(read_arrays, _newest_first(directory))), None)


def _number(folder: Path) -> int:
    return int(folder.name.removeprefix("checkpoint-"))


def _newest_first(directory: Path) -> list[Path]:
    folders = [path for path in directory.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal()]
    return sorted(folders, key=_number, reverse=True)
