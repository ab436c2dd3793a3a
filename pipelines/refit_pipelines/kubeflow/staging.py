"""The folders, on a volume or in a bucket, that a training step shares with its workers and with its next try.

KFP gives a step copies of its artifacts on its pod's own disk, which no other pod can reach.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from posixpath import dirname

from refit_components.runtime.launcher import WorkerArguments
from refit_components.runtime.storage import Store, is_url
from refit_models.core.errors import InputError

_INPUTS, _OUTPUTS = ("transform_graph_path", "base_model"), ("serving_model_dir", "model_run_dir")
_ABANDONED_SECONDS = 7 * 86400


@contextlib.contextmanager
def staged(arguments: WorkerArguments, staging: Store, training: str) -> Iterator[str]:
    """Copies a training's inputs to shared storage, and yields the folder that holds the workers' arguments.

    Afterwards their outputs are where `arguments` says. After a failure only the checkpoints stay, for the next try.
    """
    with kept_until_success(staging, "", training) as location:
        folder, own = Store(location), f"try-{secrets.token_hex(4)}"
        # Each try has a folder of its own, since the workers of one that was killed may still be writing.
        for earlier in folder.names(""):
            if earlier.startswith("try-"):
                discard(folder, earlier)
        # `paths` is where the step has each input and output, and `seen` where the workers will.
        # What has a URL already stays where it is.
        examples = dirname(dirname(arguments.train_files[0]))
        paths = arguments.model_dump(include={*_INPUTS, *_OUTPUTS}) | {"examples": examples}
        local = {key: Path(path) for key, path in paths.items() if path and not is_url(path)}
        seen = paths | {key: folder.location(f"{own}/{key}") for key in local}
        moved = {key: seen[key] for key in (*_INPUTS, *_OUTPUTS)} | {
            "train_files": [seen["examples"] + path.removeprefix(examples) for path in arguments.train_files],
            "eval_files": [seen["examples"] + path.removeprefix(examples) for path in arguments.eval_files],
            "custom_config": arguments.custom_config | {"checkpoint_dir": folder.location("checkpoints")},
        }
        try:
            try:
                arguments.model_copy(update=moved).write(folder.location(own))
            except OSError as error:
                raise InputError(
                    f"Cannot write to {location}: {error.strerror or error}. "
                    "Set kubeflow.staging to a folder that the step may write."
                ) from None
            for key in local.keys() - _OUTPUTS:
                folder.overwrite(local[key], f"{own}/{key}")
            yield folder.location(own)
            for key in local.keys() & _OUTPUTS:
                folder.download(f"{own}/{key}", local[key])
        finally:
            discard(folder, own)


@contextlib.contextmanager
def kept_until_success(store: Store, prefix: str, run: str) -> Iterator[str]:
    """Yields the location of this run's folder, and deletes it if the block ends without an error.

    Folders with the same prefix that other runs gave up long ago are deleted first.
    """
    for name in store.names(""):
        if name.startswith(prefix) and name != prefix + run and store.age(name) > _ABANDONED_SECONDS:
            discard(store, name)
    yield store.location(prefix + run)
    discard(store, prefix + run)


def discard(store: Store, name: str) -> None:
    """Deletes a folder if it can. A job needs no right to delete."""
    with contextlib.suppress(InputError, OSError):
        store.remove(name)
