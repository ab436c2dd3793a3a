"""Pretrained models of the T5 and Marian families, converted to a `Translator`.

They are read as Hugging Face's `transformers` stores them, but without that library, which would bring PyTorch. Each
family has a function that renames its settings, its vocabulary and its weights into Refit's terms.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from refit_models.core.errors import InputError
from refit_models.nn.layers import Variant
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.model import Transformer
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import (
    LANGUAGE_TAG,
    Vocabulary,
    ordinary_pieces,
    read_sentencepiece,
    renumbered,
)

if TYPE_CHECKING:
    from refit_models.transformer.pretrained_files import Checkpoint

_MARIAN_TABLE = "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"


def load_pretrained(config: TransformerConfig, source_column: str = "source") -> Translator:
    """Returns the model that `config.pretrained` names, untouched.

    Its config is `config`, with the model's own sizes.
    """
    for module in "huggingface_hub", "safetensors":
        if not importlib.util.find_spec(module):
            raise InputError(f"This needs {module}, which is not installed. Install Refit with the extra `pretrained`.")
    from refit_models.transformer.pretrained_files import Checkpoint

    assert config.pretrained
    checkpoint = Checkpoint(config.pretrained)
    families, family = (
        {"marian": _convert_marian, "t5": _convert_t5, "mt5": _convert_t5},
        checkpoint.settings.get("model_type"),
    )
    if family not in families:
        raise InputError(f"`pretrained`: {checkpoint.name} is of the type {family!r}. Give a Marian or a T5 model.")
    try:
        converted = families[family](checkpoint)
    except KeyError as error:
        raise InputError(f"`pretrained`: the settings or the vocabulary of {checkpoint.name} lack {error}.") from None
    _check_prefix(config, checkpoint.settings, converted.vocabulary)
    fitted = config.for_pretrained(converted.sizes, converted.learning_rate)
    model = Transformer(fitted, len(converted.vocabulary), converted.variant)
    if wrong := [each.name for each in model.trainable_weights if converted.weights[each.name].shape != each.shape]:
        raise InputError(f"`pretrained`: the files of {checkpoint.name} do not belong together ({wrong[0]} differs).")
    model.assign(converted.weights)
    return Translator(model, converted.vocabulary.with_prefix(config.prefix), source_column)


class _Converted(NamedTuple):
    """A pretrained model in Refit's terms."""

    sizes: dict[str, Any]
    """Fields of `TransformerConfig`."""
    variant: Variant
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]
    learning_rate: float
    """A peak rate that suits fine-tuning."""


def _check_prefix(config: TransformerConfig, settings: dict[str, Any], vocabulary: Vocabulary) -> None:
    """Refuses a model of several tasks or languages that is not told which.

    It would pick at random, and score poorly.
    """
    tasks = settings.get("task_specific_params") or {}
    known = [task["prefix"] for name, task in tasks.items() if name.startswith("translation") and "prefix" in task]
    all_pieces = vocabulary.processor.id_to_piece(list(range(len(vocabulary))))
    tags = [piece for piece in all_pieces if LANGUAGE_TAG.fullmatch(piece)]
    if config.prefix is None and (choices := known or (tags if len(tags) > 1 else [])):
        raise InputError(
            f"{config.pretrained} has to be told what to write. Set `prefix`, such as "
            f"""{" or ".join(f'"{choice}"' for choice in choices[:3])}, or to "" for none."""
        )


def _convert_t5(checkpoint: Checkpoint) -> _Converted:
    """Converts T5 (Raffel et al. 2020), or its version 1.1, Flan-T5 or mT5.

    T5 is Refit's own network with another sense of position. What else differs is a constant factor somewhere, and is
    folded into the weights: each norm's gain, the scale of the queries, and that of the table.
    """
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
    table = checkpoint.tensor("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    # transformers 5 always writes `tie_word_embeddings: true`, and what that meant as `scale_decoder_outputs`
    # (models/t5/configuration_t5.py). So only the weights tell whether the softmax has a table of its own.
    is_scaled = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    softmax = checkpoint.tensor("lm_head.weight") if "lm_head.weight" in checkpoint else table
    sizes = {
        "width": settings["d_model"],
        "heads": settings["num_heads"],
        "filter": settings["d_ff"],
        "encoder_layers": settings["num_layers"],
        "decoder_layers": settings.get("num_decoder_layers") or settings["num_layers"],
        "tied_softmax": is_scaled and np.array_equal(softmax, table),
    }
    # T5 has Refit's special ids. The rows after the SentencePiece model's are masks for pretraining, and are left out.
    serialized = read_sentencepiece(checkpoint.path("spiece.model"))
    vocabulary = Vocabulary(renumbered(serialized, ordinary_pieces(serialized)))

    weights = {
        "tbl_tokens": table[: len(vocabulary)] * sizes["width"] ** -0.5,
        "output_gain": checkpoint.tensor("decoder.final_layer_norm.weight"),
    }
    if not sizes["tied_softmax"]:
        weights["softmax"] = softmax[: len(vocabulary)] * (sizes["width"] ** -0.5 if is_scaled else 1)
    for stack in "encoder", "decoder":
        first = f"{stack}.block.0.layer.0.SelfAttention"
        weights[f"{stack}_distances"] = checkpoint.tensor(f"{first}.relative_attention_bias.weight")
        for index in range(sizes[f"{stack}_layers"]):
            block = _t5_block(checkpoint, f"{stack}.block.{index}.layer", stack == "decoder", variant)
            weights |= {f"{stack}_{index}_{name}": weight for name, weight in block.items()}
    return _Converted(sizes, variant, vocabulary, weights, learning_rate=1.2e-3)


def _t5_block(checkpoint: Checkpoint, block: str, has_cross: bool, variant: Variant) -> dict[str, np.ndarray]:
    """Returns the weights of one of T5's layers, under Refit's names."""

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


def _convert_marian(checkpoint: Checkpoint) -> _Converted:
    """Converts Marian's Transformer (Junczys-Dowmunt et al. 2018), in which the OPUS-MT models are published."""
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
    source, target = (renumbered(model, ordinary) for model in models)
    rows = [*special, *map(ids.__getitem__, ordinary)]

    scale = 1.0 if settings.get("scale_embedding") else sizes["width"] ** 0.5  # Refit's table is always scaled
    weights = {
        "tbl_tokens": checkpoint.tensor(*_MARIAN_TABLE)[rows] / scale,
        "output_gain": np.full(sizes["width"], scale if sizes["tied_softmax"] else 1, np.float32),
        "softmax_bias": checkpoint.tensor("final_logits_bias")[0, rows],
    }
    if not sizes["tied_softmax"]:
        weights["softmax"] = checkpoint.tensor("lm_head.weight")[rows]
    for stack in "encoder", "decoder":
        for index in range(sizes[f"{stack}_layers"]):
            block = _marian_block(checkpoint, f"model.{stack}.layers.{index}", stack == "decoder")
            weights |= {f"{stack}_{index}_{name}": weight for name, weight in block.items()}
    return _Converted(sizes, variant, Vocabulary(source, target), weights, learning_rate=5e-5)


def _marian_block(checkpoint: Checkpoint, block: str, has_cross: bool) -> dict[str, np.ndarray]:
    """Returns the weights of one of Marian's layers, under Refit's names."""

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
