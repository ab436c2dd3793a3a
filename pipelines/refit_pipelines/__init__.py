"""The job file, the one graph, its runners, the registry and the command line. It may import the other two packages."""

from typing import TYPE_CHECKING

import lazy_loader

from refit_models.core.errors import InputError

if TYPE_CHECKING:
    from refit_pipelines.api import Model, load, run
    from refit_pipelines.runner.registry_components import ChampionResolver, RegistryPusher

__all__ = ["ChampionResolver", "InputError", "Model", "RegistryPusher", "load", "run"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "api": ["Model", "load", "run"],
        "runner.registry_components": ["ChampionResolver", "RegistryPusher"],
    },
)
