"""The job file, the one graph, its runners, the registry and the command line. It may import the other two packages."""

from typing import TYPE_CHECKING

from refit_models.core.errors import InputError
from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_pipelines.api import Model, Record, load, run
    from refit_pipelines.runner.registry_components import ChampionResolver, RegistryPusher

__all__ = ["ChampionResolver", "InputError", "Model", "Record", "RegistryPusher", "load", "run"]
__getattr__ = lazy_exports(
    __name__,
    Model="api",
    Record="api",
    load="api",
    run="api",
    ChampionResolver="runner.registry_components",
    RegistryPusher="runner.registry_components",
)
