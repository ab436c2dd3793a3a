"""Names that are imported on first use, so that reading a job file loads neither Numba nor TensorFlow."""

import pkgutil
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str, **modules: str) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in its submodule of `package`."""

    def getattr_(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{package}.{modules[name]}:{name}")

    return getattr_
