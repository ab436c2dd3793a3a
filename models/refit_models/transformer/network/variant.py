"""How the network of a pretrained family differs from Refit's own."""

from typing import Literal

from refit_models.core.config import Config

Activation = Literal["relu", "gelu", "gelu_tanh", "swish"]


class Variant(Config):
    """The defaults are Refit's own network. The sizes are in `TransformerConfig`."""

    depth: int | None = None
    """The size of a head. Default: width / heads."""
    activation: Activation = "relu"
    gated: bool = False
    """The hidden units are multiplied by a second projection (Shazeer 2020)."""
    position_buckets: int = 0
    """Above 0, there are no sinusoids, and attention has a bias for each bucket of distances (Raffel et al. 2020)."""
    max_distance: int = 128
    """From which all distances share a bucket."""
    post_norm: bool = False
    """The classic layout: LayerNorm after each residual sum, and biases in the projections and the softmax."""


OWN = Variant()
