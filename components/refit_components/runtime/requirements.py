"""Libraries that serve one feature are extras, and the absence of one is a message.

Stops training in a pod whose accelerator TensorFlow cannot use, as it would fall back to the CPU without a word.
"""

import importlib.util
import os

from refit_models.core.errors import InputError

_MODULES = {
    "ctranslate2": ("ctranslate2",),
    "mlflow": ("mlflow",),
    "onnx": ("onnx", "onnxruntime"),
    "serve": ("starlette", "uvicorn"),
    "sql": ("adbc_driver_postgresql", "adbc_driver_sqlite", "duckdb"),
    "xlsx": ("openpyxl",),
}


def require_extra(extra: str) -> None:
    for module in _MODULES[extra]:
        if not importlib.util.find_spec(module):
            raise InputError(f"This needs {module}, which is not installed. Install Refit with the extra `{extra}`.")


REQUIRED_DEVICE = "REFIT_REQUIRED_DEVICE"
"""The environment variable in which a compiled pipeline names what a step has asked for: GPU or TPU."""


def require_device() -> None:
    import tensorflow as tf

    if (device := os.environ.get(REQUIRED_DEVICE)) and not tf.config.list_physical_devices(device):
        raise InputError(
            f"This step asked for a {device}, and TensorFlow sees none. Use an image with the libraries for it, "
            f"or leave `{device.lower()}s` out of the job."
        )
