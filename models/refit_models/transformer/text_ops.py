"""The steps of `text` as TensorFlow ops, so that a SavedModel takes them by itself. A test holds the two equal.

Every tensor of strings here is flat.
"""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from refit_models.transformer import text
from refit_models.transformer.text import CLOSE, GLUE, MASK, OPEN, Rules, TextRules

Translate = Callable[[tf.Tensor], tf.Tensor]
_replace, _matches = tf.strings.regex_replace, tf.strings.regex_full_match


class TextTable(tf.Module):
    """A mapping between strings. It lies in variables, since a graph's constants are limited to 2 GB."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        super().__init__()
        # The empty string maps to itself, so that the table is never empty.
        keys, values = (tf.constant(["", *side], tf.string) for side in (entries, entries.values()))
        order = np.argsort(_fingerprints(keys))
        self.keys, self.values, self.fingerprints = (
            tf.Variable(tf.gather(side, order), trainable=False) for side in (keys, values, _fingerprints(keys))
        )

    def lookup(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each key's value, or else the key itself, and which were found."""
        places = tf.minimum(tf.searchsorted(self.fingerprints, _fingerprints(keys)), self.keys.shape[0] - 1)
        is_found = tf.gather(self.keys, places) == keys
        return tf.where(is_found, tf.gather(self.values, places), keys), is_found


def translate_lines(
    lines: tf.Tensor, rules: TextRules, terms: TextTable, search: Translate, count_tokens: Translate
) -> tuple[tf.Tensor, tf.Tensor]:
    """Does as `text.translate_lines`, and returns the translations and `lost`. `terms` has the glossary's forms."""

    def searched(texts: tf.Tensor) -> tf.Tensor:
        has_word = _matches(_replace(texts, MASK, ""), r"\C*\pL\C*")
        return _where_changed(has_word, texts, lambda asked: _or_failed(_replace(search(asked), "^ +| +$", "")))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)  # so the search is traced once
    def in_windows(texts: tf.Tensor) -> tf.Tensor:
        is_long, windows = count_tokens(texts) > rules.most_tokens, text.window_rules(rules.most_tokens)
        return _piecewise(_where_changed(is_long, _opened(texts), lambda long: _rewritten(long, windows)), searched)

    def in_fragments(texts: tf.Tensor) -> tf.Tensor:
        return _piecewise(_rewritten(_opened(texts), text.FRAGMENTS), in_windows)

    def sentences(texts: tf.Tensor) -> tf.Tensor:
        masked, spans = _masked(texts, rules.glossary.pattern, terms)
        found = in_windows(masked)
        restored = _unmasked(found, spans)
        is_whole = _is_whole(masked, found) & _is_whole(_unmasked(masked, spans), restored)
        return tf.cond(
            tf.reduce_all(is_whole),
            lambda: restored,
            lambda: _unmasked(_where_changed(~is_whole, tf.where(is_whole, found, masked), in_fragments), spans),
        )

    lines = _replace(tf.strings.unicode_transcode(lines, "UTF-8", "UTF-8"), text.MARKS, "")
    by_case = (_rewritten(_opened(lines), text.sentence_rules(rules.splits, upper)) for upper in (True, False))
    translations = _piecewise(tf.where(_matches(lines, r"\PL*\p{Lu}\C*"), *by_case), sentences)
    expected = _unmasked(*_masked(lines, rules.glossary.pattern, terms))
    is_whole, lost = _is_whole(expected, translations), _lost(expected, translations, rules.foreign)
    return tf.where(is_whole, translations, lines), tf.where(is_whole, lost, lines)


def _fingerprints(texts: tf.Tensor, bits: int = 63) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, 2**bits - 1)


def _or_failed(texts: tf.Tensor) -> tf.Tensor:
    return tf.where(texts == "", text.FAILED, texts)


def _where_changed(mask: tf.Tensor, texts: tf.Tensor, change: Translate) -> tf.Tensor:
    places = tf.where(mask)
    return tf.tensor_scatter_nd_update(texts, places, change(tf.gather_nd(texts, places)))


def _opened(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.join([OPEN, texts, CLOSE])


def _rewritten(texts: tf.Tensor, rules: Rules) -> tf.Tensor:
    for pattern, replacement in rules:
        texts = _replace(texts, pattern, replacement)
    return texts


class _Parts:
    """Texts that are split at each OPEN. Every second part, from the second on, is *inner*. Each field is flat."""

    def __init__(self, marked: tf.Tensor) -> None:
        indices, self.values, _ = tf.raw_ops.StringSplitV2(input=marked, sep=OPEN)
        self.rows, self.count = indices[:, 0], tf.size(marked, tf.int64)
        self.places = tf.where(indices[:, 1] % 2 == 1)
        self.inner = tf.gather_nd(self.values, self.places)
        self.inner_rows, self.numbers = tf.unstack(tf.gather_nd(indices, self.places), axis=1)
        self.numbers = (self.numbers + 1) // 2  # within its text, from 1

    @staticmethod
    def matching(texts: tf.Tensor, pattern: str) -> "_Parts":
        """TensorFlow has no op that finds all matches. With a mark on both sides of each, they are the inner parts."""
        return _Parts(_replace(texts, pattern, rf"{OPEN}\0{OPEN}"))

    def joined(self, inner: tf.Tensor) -> tf.Tensor:
        """Returns the texts with other inner parts."""
        values = tf.tensor_scatter_nd_update(self.values, self.places, inner)
        return tf.strings.unsorted_segment_join(values, self.rows, self.count)

    def listed(self, kept: tf.Tensor) -> tf.Tensor:
        """Returns each text's inner parts that are `kept`, joined by spaces."""
        return tf.strings.unsorted_segment_join(self.inner[kept], self.inner_rows[kept], self.count, " ")

    def summed(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(values, tf.int64), self.inner_rows, self.count)


def _piecewise(marked: tf.Tensor, translate: Translate) -> tf.Tensor:
    parts = _Parts(_replace(marked, CLOSE, OPEN))
    return _rewritten(parts.joined(_opened(translate(parts.inner))), text.JOINING)


def _masked(texts: tf.Tensor, pattern: str, terms: TextTable) -> tuple[tf.Tensor, _Parts]:
    spans = _Parts.matching(_rewritten(texts, text.GLUEING), pattern)
    before, after = (tf.where(_matches(spans.inner, edge), " ", "") for edge in (rf"{GLUE}\C*", rf"\C*{GLUE}"))
    masked = spans.joined(tf.strings.join([before, "X", tf.strings.as_string(spans.numbers), after]))
    spans.inner = terms.lookup(spans.inner)[0]
    return masked, spans


def _unmasked(texts: tf.Tensor, spans: _Parts) -> tf.Tensor:
    masks, counts = _Parts.matching(texts, MASK), spans.summed(tf.ones_like(spans.numbers))
    numbers = tf.strings.to_number(tf.strings.substr(masks.inner, 1, 4), tf.int64)
    is_known = (numbers >= 1) & (numbers <= tf.gather(counts, masks.inner_rows))
    places = tf.where(is_known, tf.gather(tf.cumsum(counts, exclusive=True), masks.inner_rows) + numbers, 0)
    restored = tf.where(is_known, tf.gather(tf.concat([[""], spans.inner], 0), places), masks.inner)
    return _replace(masks.joined(restored), f" ?{GLUE}+ ?", "")


def _is_whole(sources: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
    """Strings cannot be sorted here, so two sets of spans are compared by the sums of their fingerprints."""
    spans = _Parts.matching(tf.concat([sources, translations], 0), text.CHECKED)
    has_percent = _matches(spans.joined(tf.zeros_like(spans.inner)), r"\C*%\C*")
    outline = (
        spans.summed(_fingerprints(spans.inner, 40) + 1),
        spans.listed(_matches(spans.inner, text.ORDERED)),
        has_percent & (spans.summed(_matches(spans.inner, r"%\C*")) > 0),
    )
    return tf.reduce_all([tf.equal(*tf.split(part, 2)) for part in outline], axis=0)


def _lost(sources: tf.Tensor, translations: tf.Tensor, pattern: str) -> tf.Tensor:
    wanted, found = (
        _Parts.matching(_rewritten(texts, [(text.THOUSANDS, r"\1\2")] * 2), f"{pattern}|{text.NUMBER}")
        for texts in (sources, translations)
    )
    keys = [tf.strings.as_string(spans.inner_rows) + " " + spans.inner for spans in (wanted, found)]
    distinct, numbers = tf.unique(tf.concat(keys, 0))
    own = numbers[: tf.size(keys[0])]
    signs = tf.concat([tf.ones_like(own), -tf.ones_like(keys[1], tf.int32)], 0)
    is_lacking = tf.gather(tf.math.unsorted_segment_sum(signs, numbers, tf.size(distinct)), own) > 0
    places = tf.range(tf.size(own))
    is_first = places == tf.gather(tf.math.unsorted_segment_min(places, own, tf.size(distinct)), own)
    return wanted.listed(is_lacking & is_first)
