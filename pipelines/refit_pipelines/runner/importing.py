"""Imports TFX and TensorFlow faster, by putting off the libraries that they import and that a run hardly uses."""

import gc
import importlib.machinery
import pkgutil
import sys
import threading
import types
from typing import Any

_DEFERRED = {
    "IPython",
    "docker",
    "google.cloud.bigquery",
    "google.cloud.pubsub",
    "googleapiclient.discovery",
    "matplotlib.pyplot",
}
if sys.version_info < (3, 11):  # in TFX 1.21, `tfx.components` mends TFMA as it is imported, and its modules need that
    _DEFERRED |= {"tensorflow_model_analysis", "tfx.components"}  # with NLTK, the Kubernetes client and KerasTuner


def resolve_heavy(name: str) -> Any:
    """As `pkgutil.resolve_name`, for `MODULE:NAME`.

    The import makes millions of objects that live for ever. Looking among them for garbage takes a third of its time,
    and seconds more at exit.
    """
    if name.partition(":")[0] in sys.modules or not gc.isenabled():
        return pkgutil.resolve_name(name)
    gc.collect()
    gc.disable()
    sys.meta_path.insert(0, finder := _DeferringFinder())
    try:
        return pkgutil.resolve_name(name)
    finally:
        sys.meta_path.remove(finder)
        gc.freeze()
        gc.enable()


class _DeferringFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _DEFERRED else None
        if spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = _DeferringLoader(name, spec.origin)
        return spec


class _DeferringLoader(importlib.machinery.SourceFileLoader):
    """Runs a module's code only when a name is wanted of it, other than that of a submodule.

    `importlib.util.LazyLoader` would run it at the next `import` statement, and for any submodule.
    """

    def exec_module(self, module: types.ModuleType) -> None:
        lock, names, run_code = threading.RLock(), vars(module), super().exec_module
        submodules = {found.name for found in pkgutil.iter_modules(names.get("__path__", ()))}
        has_begun = False

        def run() -> None:
            nonlocal has_begun
            with lock:
                if not has_begun:
                    has_begun = True
                    run_code(module)

        def attribute(name: str) -> Any:
            if name in submodules:
                return importlib.import_module(f"{module.__name__}.{name}")
            if name in ("__all__", "__version__") or not name.startswith("__"):
                run()
            if name not in names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return names[name]

        def all_names() -> list[str]:
            run()
            return list(names)

        names.update(__getattr__=attribute, __dir__=all_names)
