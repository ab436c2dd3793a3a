"""The settings of a recommender."""

from typing import Literal

from pydantic import Field, model_validator

from refit_models.nn.config import AcceleratorName
from refit_models.wals.config import Exponent, Rank, Regularization, SweepConfig, Sweeps, Weight


class RecommenderConfig(SweepConfig):
    """A recommender. Of the four settings whose default is a search, each one that is given stays as given."""

    row: str
    """The column that names the user."""
    column: str
    """The column that names the item."""
    value: str | None = None
    """A column of ratings, counts or quantities. Default: each line counts 1. A pair's values add up; a positive total
    is a liking, a negative one a dislike, and zero says nothing."""
    rank: Rank | None = None
    """How many factors each user and each item has. Default: from 16 to 256, by the size of the data."""
    regularization: Regularization | None = None
    """λ, the weight of the factors' squared norms in the loss. Default: searched on the validation split."""
    unobserved_weight: Weight | None = None
    """w₀, the weight of every pair; a typical interaction adds 1 to it. Default: searched."""
    frequency_exponent: Exponent | None = None
    """How much more the busy users and items are regularized, from 0 (no more). Default: searched."""
    value_exponent: Exponent | None = None
    """p: a pair's weight is log₂(1 + |total| / median total)^p, so 0 ignores the size of values. Default: searched."""
    max_sweeps: Sweeps | None = None
    """Sweeps after tuning; one updates all users or all items. Default: 24 from a random start, otherwise 8."""
    exclude_seen: bool = True
    """Whether to leave out the items that a user already has in `data.train`."""
    never_recommend: tuple[str, ...] = ()
    """Items that are learned from but never recommended, such as postage."""
    only_recommend: tuple[str, ...] | None = Field(None, min_length=1)
    """The only items that may be recommended, such as those in stock. Default: all."""
    rerank: bool | None = None
    """Whether a blend or boosted trees may rank the items of several retrievers, where that beats WALS alone on
    validation. Default: true, except for ratings."""
    sequence: bool | Literal["auto"] = "auto"
    """Whether to train a Transformer over histories, as one more retriever. `auto` trains it where order is seen to
    matter, and serves it if validation shows a gain."""
    accelerator: AcceleratorName = "auto"
    """Where that Transformer trains, or a TPU pod's `grpc://HOST:PORT`. `auto` takes a GPU if TensorFlow sees one."""
    explicit: bool | None = None
    """Whether `value` holds ratings, which are predicted themselves and judged by RMSE. Default: false."""
    event: str | None = None
    """A column that names each line's type of event."""
    event_weights: dict[str, float] | None = Field(None, min_length=1)
    """What a line of each type counts, such as `{view: 1, purchase: 5, return: -5}`. It multiplies `value`."""
    row_weights: Weight | str | None = None
    """R, a factor on the weight of a user's pairs: a number, or a column whose mean over the user's lines gives it.
    Default: 1."""
    column_weights: Weight | str | None = None
    """C, the same for an item's pairs."""

    @model_validator(mode="after")
    def _keys_that_go_together(self) -> "RecommenderConfig":
        if (self.event is None) != (self.event_weights is None):
            raise ValueError("give both `event`, the column of event types, and `event_weights`")
        if self.explicit and not self.value:
            raise ValueError("`explicit` needs `value`, the column of ratings")
        if self.explicit and (self.rerank or self.event):
            raise ValueError("`rerank` and `event` do not apply to ratings; remove them, or `explicit`")
        if self.sequence is True and (self.explicit or self.rerank is False):
            raise ValueError("`sequence` is part of the second stage, which `explicit` and `rerank: false` turn off")
        return self
