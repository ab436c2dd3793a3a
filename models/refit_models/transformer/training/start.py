"""The translator before its first step: an earlier one, a pretrained one, or a new one."""

import collections

import numpy as np

from refit_models.core.group import Group
from refit_models.training.warm_start import WarmStart
from refit_models.transformer.config import SIZE_KEYS, TransformerConfig
from refit_models.transformer.corpus import Pairs, sample
from refit_models.transformer.model import Transformer
from refit_models.transformer.pretrained import load_pretrained
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import SAMPLE, UNKNOWN, Vocabulary

_NEW_ROW_SPREAD = 0.2  # of the spread of the table's rows: enough to tell bytes apart
_LEANING, _MOST_NEW_LETTERS = 0.2, 256
_MAX_UNKNOWN_SHARE = 0.2  # of the characters; each is spelt in up to four bytes, which makes sentences long
_CHECKED = 20_000  # sentences


def initial_model(
    config: TransformerConfig, pairs: Pairs, parent: Translator | None, group: Group
) -> tuple[Transformer, Vocabulary, WarmStart[Translator]]:
    """Returns the model to train, its vocabulary, and whether it starts from `parent`."""
    sources, targets = sample(pairs, SAMPLE, config.seed, group)
    sentences = sources + targets
    start = WarmStart.decide(parent, lambda parent: cold_reason(parent, config, sentences))
    earlier = start.parent or (load_pretrained(config) if config.pretrained else None)
    if earlier:
        letters = [] if start.parent else _lacking_letters(earlier.vocabulary, targets)
        vocabulary = earlier.vocabulary.with_letters(letters).lossless()
        model = _continued(earlier, config, len(vocabulary), letters)
    else:
        vocabulary = _new_vocabulary(config, sentences, group)
        model = Transformer(config, len(vocabulary))
    return model, vocabulary.with_prefix(config.prefix), start


def _new_vocabulary(config: TransformerConfig, sentences: list[str], group: Group) -> Vocabulary:
    """Reads the vocabulary that the settings name, or learns one on the chief and sends it to all workers."""
    if config.vocabulary:
        return Vocabulary.read(config.vocabulary)
    models = b"", b""
    if group.is_chief:
        learned = Vocabulary.learn(sentences, config.vocabulary_size, config.character_coverage)
        models = learned.serialized, learned.for_targets
    source, target = (group.broadcast(np.frombuffer(model, np.uint8)).tobytes() for model in models)
    return Vocabulary(source, target)


def _lacking_letters(vocabulary: Vocabulary, targets: list[str]) -> list[str]:
    """Returns the targets' letters that have no piece, such as T5's Ö, commonest first."""
    known, counts = vocabulary.characters(), collections.Counter("".join(targets[:: 1 + len(targets) // _CHECKED]))
    return [one for one, _ in counts.most_common() if one.isalpha() and one not in known][:_MOST_NEW_LETTERS]


def _continued(translator: Translator, config: TransformerConfig, subwords: int, letters: list[str]) -> Transformer:
    """Returns a model with today's settings and the earlier one's weights, and with rows for new letters and bytes.

    A short fine-tune hardly moves a row, so its start decides. The model writes its unknown token where it means a
    letter that it lacks, so such a letter starts there, leaning to its other case or else to the rarest piece. Bytes
    start at that piece: at the unknown token, a random one would be written for each of those letters.
    """
    earlier = translator.model
    other_cases = (translator.vocabulary.processor.piece_to_id(letter.swapcase()) for letter in letters)
    twins = [-1 if piece == UNKNOWN else piece for piece in other_cases]
    if config.pretrained:
        sizes = {key: getattr(earlier.config, key) for key in SIZE_KEYS}
        config = config.for_pretrained(sizes, earlier.config.peak_rate)
    model, arrays = Transformer(config, subwords, earlier.variant), earlier.arrays()
    rng = np.random.default_rng(config.seed)
    for weight in model.trainable_weights:
        rows = arrays[weight.name]
        if missing := weight.shape[0] - len(rows):
            for_letters = rows[UNKNOWN] + _LEANING * (rows[twins] - rows[UNKNOWN])
            shape = missing - len(letters), *rows.shape[1:]
            for_bytes = rng.normal(rows[-1], _NEW_ROW_SPREAD * rows.std(0), shape)
            arrays[weight.name] = np.concatenate([rows, for_letters, for_bytes], dtype=np.float32)
    model.assign(arrays)
    return model


def cold_reason(parent: Translator, config: TransformerConfig, sentences: list[str]) -> str | None:
    """Says why `parent` does not suit today's settings and text, or returns None if it does."""
    earlier = parent.model.config
    sizes = () if config.pretrained else SIZE_KEYS if config.vocabulary else ("vocabulary_size", *SIZE_KEYS)
    for key in "pretrained", *sizes:
        if (before := getattr(earlier, key)) != (now := getattr(config, key)):
            return f"`{key}` was {before} and is now {now}".replace("None", "not set")
    if config.vocabulary and Vocabulary.read(config.vocabulary).serialized != parent.vocabulary.serialized:
        return "`vocabulary` is not the earlier model's"
    if config.pretrained or config.vocabulary:  # a cold start would have no better vocabulary
        return None
    known, text = parent.vocabulary.characters(), "".join(sentences[:: 1 + len(sentences) // _CHECKED])
    unknown_share = np.mean([character not in known for character in text if not character.isspace()] or [False])
    if unknown_share > _MAX_UNKNOWN_SHARE:
        return f"the earlier vocabulary lacks {unknown_share:.0%} of the characters in today's text"
    return None
