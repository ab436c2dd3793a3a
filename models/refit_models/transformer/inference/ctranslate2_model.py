"""A translator's weights in CTranslate2's format."""

from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from refit_models.transformer.data.vocabulary import END, START
from refit_models.transformer.inference.translator import Translator
from refit_models.transformer.network.layers import NORM_EPSILON, Attention, FeedForward


def save_ctranslate2(translator: Translator, folder: Path) -> None:
    """Makes the folder. Refit's norms have no gain, but for the last, so CTranslate2's get ones."""
    model, config, specs = translator.model, translator.model.config, ctranslate2.specs
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, config.heads, rms_norm=True)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, config.heads, rms_norm=True)
    no_gain = np.ones(config.width, np.float32)

    def copy(spec: Any, layer: Attention | FeedForward) -> None:
        spec.layer_norm.gamma = no_gain
        if isinstance(layer, FeedForward):
            spec.linear_0.bias = layer.expand_bias.numpy()
            linears, kernels = [spec.linear_0, spec.linear_1], [[layer.expand], [layer.contract]]
        elif len(spec.linear) == 2:
            linears, kernels = spec.linear, [[layer.query, layer.key, layer.value], [layer.merge]]
        else:
            linears, kernels = spec.linear, [[layer.query], [layer.key, layer.value], [layer.merge]]
        for linear, fused in zip(linears, kernels, strict=True):
            linear.weight = np.hstack([kernel.numpy() for kernel in fused]).T.copy()

    for theirs, ours in zip([*encoder.layer, *decoder.layer], [*model.encoder, *model.decoder], strict=True):
        parts = [getattr(theirs, name) for name in ("self_attention", "attention", "ffn") if hasattr(theirs, name)]
        for part, layer in zip(parts, ours, strict=True):
            copy(part, layer)
    encoder.embeddings[0].weight = decoder.embeddings.weight = model.table.numpy()
    encoder.position_encodings.encodings = decoder.position_encodings.encodings = model.positions
    encoder.layer_norm.gamma, decoder.layer_norm.gamma = no_gain, model.output_gain.numpy()
    decoder.projection.weight = model.softmax_table.numpy()

    spec, pieces = specs.TransformerSpec(encoder, decoder), translator.vocabulary.processor
    spec.register_source_vocabulary(pieces.id_to_piece(list(range(model.subwords))))
    spec.register_target_vocabulary(pieces.id_to_piece(list(range(model.subwords))))
    spec.config.bos_token = spec.config.decoder_start_token = pieces.id_to_piece(START)
    spec.config.eos_token, spec.config.add_source_eos = pieces.id_to_piece(END), True
    spec.config.layer_norm_epsilon = NORM_EPSILON
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))
