"""The settings of the solver, and the ranges that a recommender's settings share with them."""

from typing import Annotated, Literal

from pydantic import Field

from refit_models.core.config import Config

Regularization = Annotated[float, Field(ge=0, le=1e9)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Exponent = Annotated[float, Field(ge=0, le=2)]
Rank = Annotated[int, Field(ge=1, le=1024)]
Sweeps = Annotated[int, Field(ge=1, le=100_000)]


class SweepConfig(Config):
    """What the solver and the recommender share."""

    solver: Literal["cg", "exact"] = "cg"
    """`cg` improves each row by a few conjugate-gradient steps; `exact` solves for it by Cholesky factorization."""
    cg_steps: int = Field(3, ge=1, le=1024)
    """Conjugate-gradient steps for each row in each sweep."""
    batch_size: int | None = Field(None, ge=1)
    """How many rows or columns one step updates. Default: a whole shard."""
    max_steps: int | None = Field(None, ge=1)
    """Stop after this many batches, even in the middle of a sweep."""
    shards: int = Field(1, ge=1, le=1024)
    """Into how many contiguous parts the factors are split, for updating and on disk. It changes no result."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Default: every core that the process may use. It changes no result."""
    seed: int = Field(0, ge=0)
    """Seeds the random start."""


class SolverConfig(SweepConfig):
    """The settings of `WALS`."""

    rank: Rank = 64
    """How many factors each row and each column has."""
    max_sweeps: Sweeps = 20
    """When to stop. A sweep updates all rows or all columns; rows go first."""
    regularization: Regularization = 1.0
    """λ, the weight of the factors' squared norms in the loss."""
    unobserved_weight: Weight = 0.1
    """w₀, the weight of every cell. A stored entry adds its own weight to it."""
    frequency_exponent: Exponent = 0.0
    """ν: a row's λ is scaled by (f / mean f)^ν, where f is its entries plus w₀ times the number of columns."""
    values: Literal["target", "confidence"] = "target"
    """`target`: a stored value is to be reproduced. `confidence`: its size scales the entry's weight, and the target
    is 1 if it is positive, otherwise 0."""
