"""Whether training can start from an earlier model's weights and vocabulary."""

import numpy as np

from refit_models.transformer.config import SIZE_KEYS, TransformerConfig
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import Vocabulary

_MAX_UNKNOWN_SHARE = 0.2  # of the characters; each is spelt in up to four bytes, which makes sentences long
_CHECKED = 20_000  # sentences


def cold_reason(parent: Translator, config: TransformerConfig, sentences: list[str]) -> str | None:
    """Why `parent` does not suit today's settings and text, or None if it does."""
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
