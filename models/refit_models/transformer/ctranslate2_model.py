"""A translator's weights in CTranslate2's format."""

from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from refit_models.nn.layers import LAYER_NORM_EPSILON, NORM_EPSILON, Attention, FeedForward
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import END, START

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}


def save_ctranslate2(translator: Translator, folder: Path) -> None:
    """Makes `folder`, and writes the network and its list of subwords there as a CTranslate2 model."""
    model, config, variant = translator.model, translator.model.config, translator.model.variant
    specs = ctranslate2.specs
    layout = {
        "pre_norm": not variant.post_norm,
        "rms_norm": not variant.post_norm,
        "activation": specs.Activation[_ACTIVATIONS[variant.activation]],
        "ffn_glu": variant.gated,
        "relative_attention_bias": bool(variant.position_buckets),
    }
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, config.heads, **layout)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, config.heads, **layout)
    stacks = (encoder, model.encoder, model.source_distances), (decoder, model.decoder, model.target_distances)
    for stack, layers, distances in stacks:
        for theirs, ours in zip(stack.layer, layers, strict=True):
            parts = [getattr(theirs, name) for name in ("self_attention", "attention", "ffn") if hasattr(theirs, name)]
            for part, layer in zip(parts, ours, strict=True):
                _copy(part, layer, config.width)
            if distances is not None:
                theirs.self_attention.relative_attention_bias = distances.table.numpy()
                theirs.self_attention.relative_attention_max_distance = np.int32(variant.max_distance)
        if distances is None:
            stack.position_encodings.encodings = model.positions
        if not variant.post_norm:
            stack.layer_norm.gamma = np.ones(config.width, np.float32)
    encoder.embeddings[0].weight = decoder.embeddings.weight = model.table.numpy()
    # `output_gain` goes into the last norm if there is one, and otherwise into the softmax's weights.
    if model.softmax_bias is None:
        decoder.layer_norm.gamma, decoder.projection.weight = model.output_gain.numpy(), model.softmax_table.numpy()
    else:
        decoder.projection.weight = model.softmax_table.numpy() * model.output_gain.numpy()
        decoder.projection.bias = model.softmax_bias.numpy()

    spec, pieces = specs.TransformerSpec(encoder, decoder), translator.vocabulary.processor
    spec.register_source_vocabulary(pieces.id_to_piece(list(range(model.subwords))))
    spec.register_target_vocabulary(pieces.id_to_piece(list(range(model.subwords))))
    spec.config.bos_token = spec.config.decoder_start_token = pieces.id_to_piece(START)
    spec.config.eos_token, spec.config.add_source_eos = pieces.id_to_piece(END), True
    spec.config.layer_norm_epsilon = LAYER_NORM_EPSILON if variant.post_norm else NORM_EPSILON
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))


def _copy(spec: Any, layer: Attention | FeedForward, width: int) -> None:
    """Copies one sublayer's weights into CTranslate2's `spec`.

    A pre-norm of Refit's has no gain, so theirs gets ones.
    """
    spec.layer_norm.gamma = np.ones(width, np.float32)
    if layer.norm_gain is not None:
        spec.layer_norm.gamma, spec.layer_norm.beta = layer.norm_gain.numpy(), layer.norm_bias.numpy()
    if isinstance(layer, FeedForward):
        _fuse(spec.linear_0, [layer.expand], layer.expand_bias)
        _fuse(spec.linear_1, [layer.contract], layer.output_bias)
        if layer.gate is not None:
            _fuse(spec.linear_0_noact, [layer.gate])
        return
    # Self-attention has one projection for queries, keys and values. Cross-attention has the queries' apart.
    if len(spec.linear) == 2:
        _fuse(spec.linear[0], [layer.query, layer.key, layer.value], layer.query_bias)
    else:
        _fuse(spec.linear[0], [layer.query], layer.query_bias)
        _fuse(spec.linear[1], [layer.key, layer.value])
    _fuse(spec.linear[-1], [layer.merge], layer.output_bias)


def _fuse(linear: Any, kernels: list[Any], first_bias: Any = None) -> None:
    """Sets one linear layer to several kernels side by side. Only the first may have a bias."""
    linear.weight = np.hstack([kernel.numpy() for kernel in kernels]).T.copy()
    if first_bias is not None:
        linear.bias = np.pad(first_bias.numpy(), (0, len(linear.weight) - first_bias.shape[0]))
