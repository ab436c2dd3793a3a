"""Reads the tensors of a `pytorch_model.bin`, in which most OPUS-MT models are published.

The file is a pickle. Only the few names that describe tensors are resolved, so it can run no code.
"""

import collections
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

_DTYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
}


class _View(NamedTuple):
    """A tensor, as a part of a storage. The offset and the strides count elements."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, storage: np.ndarray) -> np.ndarray:
        size = storage.itemsize
        # This constructor checks that the view lies within the buffer.
        return np.ndarray(
            self.shape, storage.dtype, storage.view(np.uint8), self.offset * size, [n * size for n in self.strides]
        )


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], dtypes: dict[str, np.dtype]) -> None:
        """`dtypes` is filled with that of each storage."""
        super().__init__(file)
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch" and name in _DTYPES:
            return name
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which is no plain tensor")

    def persistent_load(self, pid: Any) -> str:
        _, kind, key, *_ = pid
        self._dtypes[key] = np.dtype(_DTYPES[kind])
        return key


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    dtypes: dict[str, np.dtype] = {}
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            root = archive.namelist()[0].partition("/")[0]
            views = _TensorUnpickler(archive.open(f"{root}/data.pkl"), dtypes).load()
            storages = {key: np.frombuffer(archive.read(f"{root}/data/{key}"), dtypes[key]) for key in dtypes}
        else:
            # Before PyTorch 1.6: three pickles of preamble, the tensors, the storages' keys, and then their bytes.
            *_, views, keys = (_TensorUnpickler(file, dtypes).load() for _ in range(5))
            storages = {}
            for key in keys:
                count = int.from_bytes(file.read(8), "little")
                storages[key] = np.frombuffer(file.read(count * dtypes[key].itemsize), dtypes[key])
    return {name: view.of(storages[view.storage]) for name, view in views.items()}
