"""Libraries that serve one feature are extras, and the absence of one is a message."""

import importlib.util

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
