"""The array store: named NumPy arrays and JSON metadata on disk. Nothing is pickled.

Every file appears whole or not at all, and is on the disk when the call returns. Metadata carries a format number
under the key "format", which readers check before anything else. There are three layouts:

- `save_arrays`, `load_arrays`: one `.npz` file, with the metadata inside it as the UTF-8 bytes of the array "header".
- `save_json`, `load_json`: metadata in a file of its own. Write it after the files that it describes, and read it
  before them.
- `save_sharded`, `load_sharded`: a folder with each array cut into `.npy` files, and the metadata in `state.json`.

Readers raise `UnreadableFileError` for a missing or damaged file, and a plain `InputError` for another format.
"""

import contextlib
import json
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.files import atomic_write

Arrays = dict[str, np.ndarray]

_HEADER = "header"
_SHARD_INDEX = "state.json"
# What zipfile, NumPy and json raise for a file that is missing, cut off or garbled.
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    TypeError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class StoredArrays(NamedTuple):
    """JSON metadata, without the store's own keys, and the arrays that go with it."""

    metadata: dict[str, Any]
    arrays: Arrays


class UnreadableFileError(InputError):
    """The file at `path` is missing or damaged. `reason` is the underlying error's text."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged ({self.reason})."


def save_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any] | None = None, *, format_number: int = 1
) -> None:
    """Writes one `.npz` file. Without `metadata` it has no header, and another file must hold its format number."""
    contents: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    if _HEADER in contents or any(array.dtype.hasobject for array in contents.values()):
        raise ValueError(f"The array store takes no array of Python objects, and none named {_HEADER!r}.")
    if metadata is not None:
        contents[_HEADER] = np.frombuffer(_encode(metadata, format_number), np.uint8)
    with atomic_write(path) as file:
        np.savez(file, **contents)


def load_arrays(path: Path, *, format_number: int | None = 1) -> StoredArrays:
    """Reads what `save_arrays` wrote. For a file that was saved without metadata, give `format_number=None`."""
    with reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        metadata = {} if format_number is None else _decode(archive[_HEADER].tobytes(), format_number, path)
        return StoredArrays(metadata, {name: archive[name] for name in archive.files if name != _HEADER})


def save_json(path: Path, metadata: Mapping[str, Any], *, format_number: int = 1) -> None:
    """Writes `{"format": format_number, **metadata}`."""
    with atomic_write(path) as file:
        file.write(_encode(metadata, format_number))


def load_json(path: Path, *, format_number: int = 1) -> dict[str, Any]:
    """Reads what `save_json` wrote."""
    with reading(path):
        return _decode(path.read_bytes(), format_number, path)


def save_sharded(folder: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any], shards: int) -> None:
    """Cuts each array along its first axis into the files `NAME-0.npy`, `NAME-1.npy` and so on.

    The index is removed first and written last, so a folder that is partly written cannot be read.
    """
    (folder / _SHARD_INDEX).unlink(missing_ok=True)
    for name, array in arrays.items():
        for number, shard in enumerate(np.array_split(array, shards)):
            with atomic_write(folder / f"{name}-{number}.npy") as file:
                np.save(file, shard, allow_pickle=False)
    save_json(folder / _SHARD_INDEX, {"arrays": list(arrays), "shards": shards, **metadata})


def load_sharded(folder: Path) -> StoredArrays:
    """Reads what `save_sharded` wrote."""
    metadata = load_json(folder / _SHARD_INDEX)
    arrays = {}
    with reading(folder):
        names, shards = metadata.pop("arrays"), metadata.pop("shards")
        for name in names:
            paths = [folder / f"{name}-{number}.npy" for number in range(shards)]
            arrays[name] = np.concatenate([np.load(path, allow_pickle=False) for path in paths])
    return StoredArrays(metadata, arrays)


def flatten_arrays(nested: Mapping[str, Mapping[str, np.ndarray]], separator: str = "/") -> Arrays:
    """`{"tables": {"user": x}}` becomes `{"tables/user": x}`."""
    return {f"{outer}{separator}{inner}": array for outer in nested for inner, array in nested[outer].items()}


def nest_arrays(arrays: Mapping[str, np.ndarray], separator: str = "/") -> dict[str, Arrays]:
    """The inverse of `flatten_arrays`. An outer name that had no arrays gives an empty dictionary."""
    nested: dict[str, Arrays] = defaultdict(dict)
    for key, array in arrays.items():
        outer, _, inner = key.partition(separator)
        nested[outer][inner] = array
    return nested


def check_format(found: object, expected: int, path: object) -> None:
    """Refuses another format than the expected one. The readers here call it; so can one that reads from a bucket."""
    if found != expected:
        raise InputError(f"{path} has format {found}, and this Refit reads {expected}. Upgrade Refit.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the errors of parsing `path`, a missing key among them, into `UnreadableFileError`."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except _READ_ERRORS as error:
        raise UnreadableFileError(path, str(error)) from error


def _encode(metadata: Mapping[str, Any], format_number: int) -> bytes:
    return json.dumps({"format": format_number, **metadata}).encode()


def _decode(text: bytes, format_number: int, path: Path) -> dict[str, Any]:
    metadata = json.loads(text)
    check_format(metadata["format"], format_number, path)
    del metadata["format"]
    return metadata
