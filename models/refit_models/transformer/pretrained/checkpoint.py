"""The files of a pretrained model, and what a family makes of them. It needs the extra `pretrained`."""

import json
import pickle
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import huggingface_hub.errors
import numpy as np
import safetensors
import safetensors.numpy

from refit_models.core.errors import InputError
from refit_models.transformer.data.vocabulary import Vocabulary
from refit_models.transformer.network.variant import Activation, Variant
from refit_models.transformer.pretrained.torch_file import read_torch_file

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "swish": "swish",
    "silu": "swish",
}


class Converted(NamedTuple):
    """A pretrained model in Refit's terms."""

    sizes: dict[str, Any]
    """Fields of `TransformerConfig`."""
    variant: Variant
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]
    learning_rate: float
    """A peak rate that suits fine-tuning."""


class Checkpoint:
    """A local folder, or else a repository of the Hugging Face Hub, whose client keeps a cache."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings = self.json("config.json")

    def path(self, *names: str) -> Path:
        """Of the first of these files that the model has."""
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
        if name not in _ACTIVATIONS:
            raise InputError(f"`pretrained`: {self.name} has the activation {name!r}, which Refit lacks.")
        return _ACTIVATIONS[name]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, *names: str) -> np.ndarray:
        """The first of these that is stored, since tied weights are stored under any one of their names."""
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
