"""The job file, the one graph, its runners, the registry and the command line. It may import the other two packages."""

from typing import TYPE_CHECKING

from refit_models.errors import InputError
from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_pipelines.api import Model, Record, load, run

__all__ = ["InputError", "Model", "Record", "load", "run"]
__getattr__ = lazy_exports(__name__, Model="api", Record="api", load="api", run="api")
