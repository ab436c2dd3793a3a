"""Checks that this machine has what a feature needs: an optional library, or an accelerator."""

import importlib.util
import os

from refit_models.core.errors import InputError

REQUIRED_DEVICE = "REFIT_REQUIRED_DEVICE"
"""The environment variable in which a compiled pipeline names what a step has asked for: GPU or TPU."""
# For each extra of the package, the modules that show it to be installed.
_MODULES = {
    "catalogs": ("lxml", "translate"),
    "ctranslate2": ("ctranslate2",),
    "delta": ("deltalake",),
    "iceberg": ("pyiceberg",),
    "events": ("duckdb",),
    "mlflow": ("mlflow",),
    "onnx": ("onnx", "onnxruntime"),
    "serve": ("starlette", "uvicorn"),
    "sql": ("adbc_driver_postgresql", "adbc_driver_sqlite", "duckdb"),
    "xlsx": ("openpyxl",),
}


def require_extra(extra: str) -> None:
    """Refuses to go on unless the libraries of one of Refit's extras are installed. It imports none of them."""
    for module in _MODULES[extra]:
        if not importlib.util.find_spec(module):
            raise InputError(f"This needs {module}, which is not installed. Install Refit with the extra `{extra}`.")


def require_device() -> None:
    """Refuses to train in a pod whose accelerator TensorFlow cannot use, where it would silently take the CPU."""
    import tensorflow as tf

    if (device := os.environ.get(REQUIRED_DEVICE)) and not tf.config.list_physical_devices(device):
        raise InputError(
            f"This step asked for a {device}, and TensorFlow sees none. Use an image with the libraries for it, "
            f"or leave `{device.lower()}s` out of the job."
        )
