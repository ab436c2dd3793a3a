"""Marian's Transformer (Junczys-Dowmunt et al. 2018), in which the OPUS-MT models are published."""

import numpy as np

from refit_models.core.errors import InputError
from refit_models.transformer.data import pieces
from refit_models.transformer.data.vocabulary import Vocabulary, read_sentencepiece
from refit_models.transformer.network.variant import Variant
from refit_models.transformer.pretrained.checkpoint import Checkpoint, Converted

_TABLE = "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"


def convert(checkpoint: Checkpoint) -> Converted:
    settings = checkpoint.settings
    if not settings.get("share_encoder_decoder_embeddings", True):
        raise InputError(f"`pretrained`: {checkpoint.name} has a vocabulary for each language, and Refit needs one.")
    for size in "attention_heads", "ffn_dim":
        if settings[f"encoder_{size}"] != settings[f"decoder_{size}"]:
            raise InputError(f"`pretrained`: the encoder and decoder of {checkpoint.name} differ in {size}.")
    sizes = {
        "width": settings["d_model"],
        "heads": settings["encoder_attention_heads"],
        "filter": settings["encoder_ffn_dim"],
        "encoder_layers": settings["encoder_layers"],
        "decoder_layers": settings["decoder_layers"],
        "tied_softmax": settings.get("tie_word_embeddings", True),
    }
    variant = Variant(activation=checkpoint.activation(settings.get("activation_function", "gelu")), post_norm=True)

    # Each language has a SentencePiece model, and vocab.json numbers the pieces of both.
    ids = checkpoint.json("vocab.json")
    special = [settings["decoder_start_token_id"], settings["eos_token_id"], ids["<unk>"]]
    ordinary = [piece for piece in sorted(ids, key=ids.__getitem__) if piece not in ("<pad>", "</s>", "<unk>")]
    models = (read_sentencepiece(checkpoint.path(name)) for name in ("source.spm", "target.spm"))
    source, target = (pieces.renumbered(model, ordinary) for model in models)
    rows = [*special, *map(ids.__getitem__, ordinary)]

    scale = 1.0 if settings.get("scale_embedding") else sizes["width"] ** 0.5  # Refit's table is always scaled
    weights = {
        "tbl_tokens": checkpoint.tensor(*_TABLE)[rows] / scale,
        "output_gain": np.full(sizes["width"], scale if sizes["tied_softmax"] else 1, np.float32),
        "softmax_bias": checkpoint.tensor("final_logits_bias")[0, rows],
    }
    if not sizes["tied_softmax"]:
        weights["softmax"] = checkpoint.tensor("lm_head.weight")[rows]
    for stack in "encoder", "decoder":
        for index in range(sizes[f"{stack}_layers"]):
            block = _block(checkpoint, f"model.{stack}.layers.{index}", stack == "decoder")
            weights |= {f"{stack}_{index}_{name}": weight for name, weight in block.items()}
    return Converted(sizes, variant, Vocabulary(source, target), weights, learning_rate=5e-5)


def _block(checkpoint: Checkpoint, block: str, has_cross: bool) -> dict[str, np.ndarray]:
    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        """A kernel, [inputs, outputs], or a gain; and its bias."""
        return checkpoint.tensor(f"{block}.{name}.weight").T, checkpoint.tensor(f"{block}.{name}.bias")

    weights = {}
    for ours, theirs in [("self", "self_attn"), ("cross", "encoder_attn")][: 1 + has_cross]:
        weights[f"{ours}_query"], weights[f"{ours}_query_bias"] = pair(f"{theirs}.q_proj")
        # The keys' bias cancels in the softmax. The values' passes through it, as the weights add up to one.
        weights[f"{ours}_key"], _ = pair(f"{theirs}.k_proj")
        weights[f"{ours}_value"], value_bias = pair(f"{theirs}.v_proj")
        merge, merge_bias = pair(f"{theirs}.out_proj")
        weights[f"{ours}_merge"], weights[f"{ours}_output_bias"] = merge, merge_bias + value_bias @ merge
        weights[f"{ours}_norm_gain"], weights[f"{ours}_norm_bias"] = pair(f"{theirs}_layer_norm")
    weights["expand"], weights["expand_bias"] = pair("fc1")
    weights["contract"], weights["output_bias"] = pair("fc2")
    weights["norm_gain"], weights["norm_bias"] = pair("final_layer_norm")
    return weights
