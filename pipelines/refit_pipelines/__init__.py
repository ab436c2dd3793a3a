"""Jobs, their runs, their registry and the ways to use it. This package may import the other two.

- `cli`: the command `refit`. `api` is the same for Python, and `testing` the contract suite for kinds.
- `init`: drafts a job file from data. `demo` tells stories with the commands.
- `kubeflow`: compiles a job to a Kubeflow pipeline, deploys it, and runs its steps.
- `runner`: the graph of components, and a run from its plan to its record.
- `serving`: a stored version's answers, for a file, a program or HTTP. `export` writes it for other runtimes.
- `report`: the HTML page and the terminal. `notify` tells webhooks and Prometheus, and `tracking` MLflow.
- `job`: the job file.
- `registry`: the versions, and the log that says which one is in service.
"""

from typing import TYPE_CHECKING

import lazy_loader

from refit_models.core.errors import InputError

if TYPE_CHECKING:
    from refit_pipelines.api import Model, load, run
    from refit_pipelines.runner.steps import ChampionResolver, RegistryPusher

__all__ = ["ChampionResolver", "InputError", "Model", "RegistryPusher", "load", "run"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "api": ["Model", "load", "run"],
        "runner.steps": ["ChampionResolver", "RegistryPusher"],
    },
)
