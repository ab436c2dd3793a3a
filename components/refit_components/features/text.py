"""The terms of a `text` column: its words, and each two that follow each other. Counting and the graph share this."""

import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.features.cleaning import text_replacements
from refit_components.features.parsing import substituted, trimmed

MOST_TERMS, LEAST_COUNT = 50_000, 2
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*)"


def terms(raw: tf.Tensor, column: Column) -> tf.RaggedTensor:
    """`[rows, terms]`, in lower case. A word is a run of letters and digits; a symbol such as an emoji is one too.

    In scripts that are written without spaces, each character counts as a word.
    """
    texts = tf.strings.lower(substituted(trimmed(raw), text_replacements(column)), encoding="utf-8")
    texts = tf.strings.regex_replace(texts, r"[^\pL\pM\pN\p{So}\p{Sc}]+|\x{fe0f}", " ")
    texts = tf.strings.regex_replace(tf.strings.regex_replace(texts, _UNSPACED, r" \1 "), r"([\p{So}\p{Sc}])", r" \1 ")
    return tf.strings.ngrams(tf.strings.split(texts), (1, 2))
