"""Where the solver's checkpoint lies in a folder."""

import functools
from pathlib import Path

from refit_models.core.distributed.group import SINGLE_WORKER, Group
from refit_models.training.arrays import StoredArrays, UnreadableFileError, load_sharded
from refit_models.training.checkpoints import Checkpointer


def checkpointer_in(
    folder: Path, fingerprint: str = "", group: Group = SINGLE_WORKER, seconds: float = 0.0
) -> Checkpointer:
    """For a folder that belongs to one problem."""
    read_format_1 = functools.partial(_read_format_1, folder)
    return Checkpointer(folder / "checkpoint.npz", fingerprint, group, seconds=seconds, read_format_1=read_format_1)


# Released in format 1: sharded folders `checkpoint-1`, `checkpoint-2` and so on, of which the last whole one counts.
def _read_format_1(folder: Path) -> StoredArrays | None:
    suffixes = {path.name.removeprefix("checkpoint-"): path for path in folder.glob("checkpoint-*")}
    for number in sorted(filter(str.isdecimal, suffixes), key=int, reverse=True):
        try:
            return load_sharded(suffixes[number])
        except UnreadableFileError as error:
            # An unreadable index means that the folder was never finished. Anything else is damage.
            if error.path == suffixes[number]:
                raise
    return None
