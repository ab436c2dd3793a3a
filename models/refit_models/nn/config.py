"""The settings that the kinds of network have in common. Reading them does not import TensorFlow."""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from refit_models.core.config import Config

AcceleratorName = (
    Literal["auto", "cpu", "gpu", "tpu"] | Annotated[str, Field(pattern=r"^grpc://[\w.-]+:\d+(,grpc://[\w.-]+:\d+)*$")]
)
"""A kind of device on this machine, or the addresses of a TPU pod's hosts."""
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
OptimizerName = Literal["adam", "adagrad", "sgd", "sgld", "variational_sgd"]


class Sampling(Config):
    """How `sgld` and `variational_sgd` draw from the posterior of the dense weights."""

    samples: int = Field(20, ge=2, le=500)
    """How many samples the model keeps. A prediction runs the dense network once for each."""
    thinning: int = Field(50, ge=1, le=100_000)
    """Steps between two samples."""
    burnin: int = Field(200, ge=0, le=1_000_000)
    """Steps before the first sample's, in which the sampler measures the gradients."""
    learning_rate: float | None = Field(None, gt=0, le=10)
    """For `sgld`, the drift of a step, ηN/2 (default 0.0005). For `variational_sgd`, the cap (default 0.02)."""
    prior_stddev: float = Field(0.5, gt=0, le=1000)
    """The prior's deviation around Adam's result: for a bias this, for a weight this over √(its layer's inputs)."""


class LoopSettings(Protocol):
    """The keys of a kind's settings that `TrainingLoop` reads. Each kind declares and documents them itself."""

    @property
    def optimizer(self) -> OptimizerName: ...

    @property
    def learning_rate(self) -> float | None: ...

    @property
    def sampling(self) -> Sampling: ...

    @property
    def epochs(self) -> int: ...

    @property
    def early_stopping(self) -> bool: ...

    @property
    def patience(self) -> int | None: ...

    @property
    def seed(self) -> int: ...
