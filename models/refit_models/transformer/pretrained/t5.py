"""T5 (Raffel et al. 2020), with its version 1.1, Flan-T5 and mT5.

T5 is Refit's own network with another sense of position. What else differs is a constant factor somewhere, and is
folded into the weights: each norm's gain, the scale of the queries, and that of the table.
"""

import numpy as np

from refit_models.transformer.data import pieces
from refit_models.transformer.data.vocabulary import Vocabulary, read_sentencepiece
from refit_models.transformer.network.variant import Variant
from refit_models.transformer.pretrained.checkpoint import Checkpoint, Converted


def convert(checkpoint: Checkpoint) -> Converted:
    settings = checkpoint.settings
    feed_forward = settings.get("feed_forward_proj", "relu")
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    variant = Variant(
        depth=settings["d_kv"],
        activation=checkpoint.activation(activation),
        gated=feed_forward.startswith("gated-"),
        position_buckets=settings.get("relative_attention_num_buckets", 32),
        max_distance=settings.get("relative_attention_max_distance", 128),
    )
    sizes = {
        "width": settings["d_model"],
        "heads": settings["num_heads"],
        "filter": settings["d_ff"],
        "encoder_layers": settings["num_layers"],
        "decoder_layers": settings.get("num_decoder_layers") or settings["num_layers"],
        "tied_softmax": settings.get("tie_word_embeddings", True),
    }
    # T5 has Refit's special ids. The rows after the SentencePiece model's are masks for pretraining, and are left out.
    serialized = read_sentencepiece(checkpoint.path("spiece.model"))
    vocabulary = Vocabulary(pieces.renumbered(serialized, pieces.ordinary_pieces(serialized)))

    table = checkpoint.tensor("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    weights = {
        "tbl_tokens": table[: len(vocabulary)] * sizes["width"] ** -0.5,
        "output_gain": checkpoint.tensor("decoder.final_layer_norm.weight"),
    }
    if not sizes["tied_softmax"]:
        weights["softmax"] = checkpoint.tensor("lm_head.weight")[: len(vocabulary)]
    for stack in "encoder", "decoder":
        first = f"{stack}.block.0.layer.0.SelfAttention"
        weights[f"{stack}_distances"] = checkpoint.tensor(f"{first}.relative_attention_bias.weight")
        for index in range(sizes[f"{stack}_layers"]):
            block = _block(checkpoint, f"{stack}.block.{index}.layer", stack == "decoder", variant)
            weights |= {f"{stack}_{index}_{name}": weight for name, weight in block.items()}
    return Converted(sizes, variant, vocabulary, weights, learning_rate=4e-4)


def _block(checkpoint: Checkpoint, block: str, has_cross: bool, variant: Variant) -> dict[str, np.ndarray]:
    def kernel(name: str, norm: str | None = None) -> np.ndarray:
        """[inputs, outputs], with the gain of the norm that comes before it."""
        weight = checkpoint.tensor(f"{name}.weight").T
        return weight * checkpoint.tensor(f"{norm}.weight")[:, None] if norm else weight

    weights = {}
    attentions = [("self", f"{block}.0.SelfAttention", f"{block}.0.layer_norm", f"{block}.0.layer_norm")]
    if has_cross:
        attentions.append(("cross", f"{block}.1.EncDecAttention", f"{block}.1.layer_norm", "encoder.final_layer_norm"))
    for ours, theirs, query_norm, memory_norm in attentions:
        weights[f"{ours}_query"] = kernel(f"{theirs}.q", query_norm) * checkpoint.settings["d_kv"] ** 0.5
        weights[f"{ours}_key"] = kernel(f"{theirs}.k", memory_norm)
        weights[f"{ours}_value"] = kernel(f"{theirs}.v", memory_norm)
        weights[f"{ours}_merge"] = kernel(f"{theirs}.o")

    dense, norm = (f"{block}.{len(attentions)}.{name}" for name in ("DenseReluDense", "layer_norm"))
    weights["expand"] = kernel(f"{dense}.wi_0" if variant.gated else f"{dense}.wi", norm)
    weights["expand_bias"] = np.zeros(weights["expand"].shape[1], np.float32)
    if variant.gated:
        weights["gate"] = kernel(f"{dense}.wi_1", norm)
    return weights | {"contract": kernel(f"{dense}.wo")}
