"""The settings of a user's Keras model."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from refit_models.core.objectives import LossName, ObjectiveConfig, spelt_loss
from refit_models.nn.config import BatchSize, OptimizerName, Sampling


class KerasConfig(ObjectiveConfig):
    """How a user's Keras model is trained."""

    loss: Annotated[LossName | None, BeforeValidator(spelt_loss)] = None
    """A regression's loss. Default: `squared`."""
    min_count: int = Field(2, ge=1)
    """A value in fewer training rows gets the id of unseen ones, and so trains it."""
    optimizer: OptimizerName = "adam"
    """`sgld` and `variational_sgd` sample all weights but those of `Embedding` layers, and give `std`."""
    learning_rate: float | None = Field(None, gt=0, le=10)
    """Default: 0.002 for Adam, 0.05 for Adagrad and SGD."""
    sampling: Sampling = Sampling()
    """Settings for `sgld` and `variational_sgd`."""
    epochs: int = Field(100, ge=1, le=100_000)
    """The most passes over the training rows."""
    early_stopping: bool = True
    """Stop when the validation loss no longer falls, and keep the best epoch."""
    patience: int | None = Field(None, ge=1)
    """Epochs without a gain before stopping. Default: as many as make 500 steps, from 2 to 20."""
    batch_size: BatchSize | None = None
    """Rows in a training step. Default: a power of two near rows/128, from 32 to 1024."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Fixes the first weights, the order of rows, dropout and the samplers' noise."""
