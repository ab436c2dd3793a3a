"""The translator before its first step: an earlier one, a pretrained one, or a new one."""

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.training.warm_start import WarmStart
from refit_models.transformer.config import SIZE_KEYS, TransformerConfig
from refit_models.transformer.corpus import Pairs, sample
from refit_models.transformer.model import Transformer
from refit_models.transformer.pretrained import load_pretrained
from refit_models.transformer.training.warm_start import cold_reason
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import SAMPLE, UNKNOWN, Vocabulary

_NEW_ROW_SPREAD = 0.2  # of the spread of the table's rows: enough to tell bytes apart


def initial_translator(
    config: TransformerConfig,
    pairs: Pairs,
    parent: Translator | None,
    source_column: str,
    group: Group,
    as_released: bool = False,
) -> tuple[Translator, WarmStart[Translator]]:
    """Also says whether it starts from `parent`. `as_released` gives the vocabulary of a checkpoint in format 1."""
    sources, targets = sample(pairs, SAMPLE, config.seed, group)
    sentences = sources + targets
    start = WarmStart.decide(parent, lambda parent: cold_reason(parent, config, sentences))
    earlier = start.parent or (load_pretrained(config) if config.pretrained else None)
    if earlier:
        vocabulary = earlier.vocabulary if as_released else earlier.vocabulary.lossless()
        model = _continued(earlier.model, config, len(vocabulary))
    else:
        vocabulary = _new_vocabulary(config, sentences, group, as_released)
        model = Transformer(config, len(vocabulary))
    return Translator(model, vocabulary.with_prefix(config.prefix), source_column), start


def _new_vocabulary(config: TransformerConfig, sentences: list[str], group: Group, as_released: bool) -> Vocabulary:
    if config.vocabulary:
        return Vocabulary.read(config.vocabulary)
    models = b"", b""
    if group.is_chief:
        learn = Vocabulary.learn_normalized if as_released else Vocabulary.learn
        learned = learn(sentences, config.vocabulary_size, config.character_coverage)
        models = learned.serialized, learned.for_targets
    source, target = (group.broadcast(np.frombuffer(model, np.uint8)).tobytes() for model in models)
    return Vocabulary(source, target)


def _continued(earlier: Transformer, config: TransformerConfig, subwords: int) -> Transformer:
    """A model with today's settings and the earlier one's weights. New bytes start out as nearly the unknown token."""
    if config.pretrained:
        sizes = {key: getattr(earlier.config, key) for key in SIZE_KEYS}
        config = config.for_pretrained(sizes, earlier.config.peak_rate)
    model, arrays = Transformer(config, subwords, earlier.variant), earlier.arrays()
    rng = np.random.default_rng(config.seed)
    for weight in model.trainable_weights:
        rows = arrays[weight.name]
        if missing := weight.shape[0] - len(rows):
            new_rows = rng.normal(rows[UNKNOWN], _NEW_ROW_SPREAD * rows.std(0), (missing, *rows.shape[1:]))
            arrays[weight.name] = np.concatenate([rows, new_rows], dtype=np.float32)
    model.assign(arrays)
    return model
