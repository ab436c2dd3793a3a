"""The files of a pretrained model, from a folder or the Hugging Face Hub. It needs the extra `pretrained`."""

import collections
import json
import pickle
import zipfile
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import huggingface_hub
import huggingface_hub.errors
import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from refit_models.core.errors import InputError
from refit_models.nn.layers import Activation

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "swish": "swish",
    "silu": "swish",
}

_DTYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
}


class Checkpoint:
    """A pretrained model's settings and tensors.

    Its name is a local folder, or else a repository of the Hugging Face Hub, whose client keeps a cache.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings = self.json("config.json")

    def path(self, *names: str) -> Path:
        """Returns the local path of the first of these files that the model has."""
        for name in names:
            if path := self._find(name):
                return path
        raise InputError(f"`pretrained`: {self.name} has no {' or '.join(names)}.")

    def json(self, name: str) -> dict[str, Any]:
        path = self.path(name)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"`pretrained`: {path} is damaged ({error}). Fetch it again.") from None

    def activation(self, name: str) -> Activation:
        """Returns Refit's name for an activation that the model's settings name."""
        if name not in _ACTIVATIONS:
            raise InputError(f"`pretrained`: {self.name} has the activation {name!r}, which Refit lacks.")
        return _ACTIVATIONS[name]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, *names: str) -> np.ndarray:
        """Returns the first of these tensors that is stored. Tied weights are stored under any one of their names."""
        for name in names:
            if name in self:
                return np.asarray(self._tensors[name], np.float32)
        raise InputError(f"`pretrained`: the weights of {self.name} lack {names[0]}.")

    @cached_property
    def _tensors(self) -> dict[str, np.ndarray]:
        path = self.path("model.safetensors", "pytorch_model.bin")
        try:
            return safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else read_torch_file(path)
        except (safetensors.SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile, EOFError, ValueError) as error:
            raise InputError(f"`pretrained`: {path} cannot be read ({error}). Fetch it again.") from None

    def _find(self, name: str) -> Path | None:
        """Returns the local path of a file, which is downloaded if need be, or None if the model has no such file."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, name)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name))
        except huggingface_hub.errors.HFValidationError:
            raise InputError(f"`pretrained`: there is no folder {self.name}.") from None
        except (OSError, huggingface_hub.errors.EntryNotFoundError) as error:
            if name != "config.json" and isinstance(error, huggingface_hub.errors.EntryNotFoundError):
                return None
            said = str(error).strip().splitlines()[0]
            raise InputError(
                f"`pretrained`: {self.name} is no folder, and the Hugging Face Hub did not give its {name} ({said}). "
                "Check the name, set HF_TOKEN for a private model, or give a folder."
            ) from None


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Reads the tensors of a `pytorch_model.bin`, in which most OPUS-MT models are published, without PyTorch."""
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
    """Reads PyTorch's pickle. It resolves only the few names that describe tensors, so the file can run no code."""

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
