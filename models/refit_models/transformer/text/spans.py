"""Spans that a translation must copy: numbers, placeholders, tags, addresses and emoji. Patterns are RE2's."""

from collections.abc import Collection

import tensorflow as tf

EMOJI = (
    r"[\x{1F000}-\x{1FAFF}\x{2300}-\x{23FF}\x{2600}-\x{27BF}\x{2B00}-\x{2BFF}]"
    r"[\x{FE0F}\x{200D}\x{E0020}-\x{E007F}]*"
)
_CONVERSION = r"[-+#]?(?:\d*|\*)(?:\.(?:\d+|\*))?(?:(?:l{0,2}|[hz])[cdfgimnpsux]\b|@)"
_PRINTF = rf"%%|%(?:\d+\$|\(\w+\))?{_CONVERSION}|%\d"
_GARBAGE = r"[\x02-\x08\x0B\x0C\x0E-\x1F\x{FFFD}]+"  # what stray bytes decode to
_SPANS = (
    r"(?:https?://|www\.)[!#-;=?-~]*[\w/=#]",
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    r"</?[A-Za-z0-9][^<>]*>|&#?\w+;",
    r"\$?\{\{[^{}]*\}\}|[$%]?\{[^{}\s]*\}|\$[A-Za-z_]\w*",
    _PRINTF,
    r"\\[!-~]|[{}]",
    r"\pN+",
    EMOJI + "|[™©®]",
)
SPAN = "|".join(_SPANS)
_THOUSANDS = r"(\d)[.,'’ \x{A0}\x{202F}](\d\d\d)\b"
_MARK = "\x01"


def lost_spans(sources: tf.Tensor, translations: tf.Tensor, known: Collection[str] = ()) -> tf.Tensor:
    """For each source, the spans that its translation lacks, joined by spaces.

    If the model's `known` characters are given, a run of other letters or symbols is a span too. So is what would
    break a program: a printf placeholder or a stray byte that it adds, and unnumbered placeholders in another order.
    """
    pattern = SPAN
    if known:
        listed = "".join(rf"\x{{{ord(character):X}}}" for character in sorted(known))
        pattern += rf"|[^{listed}\pZ\pC\pM\pP\pN<$]+"
    lost, added = _lacking(pattern, sources, translations), _lacking(f"{_PRINTF}|{_GARBAGE}", translations, sources)
    changed = _joined(tf.concat([lost, added], 1))
    wanted, found = (_joined(_find(f"%%|%{_CONVERSION}", texts)) for texts in (sources, translations))
    return tf.where((changed == "") & (wanted != found), wanted, changed)


def _lacking(pattern: str, texts: tf.Tensor, others: tf.Tensor) -> tf.RaggedTensor:
    spans, distinct, (wanted, found) = _tally(pattern, texts, others)
    return tf.ragged.boolean_mask(spans, spans.with_values(tf.gather(found < wanted, distinct)))


def _joined(spans: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.reduce_join(spans, axis=1, separator=" ")


def preserved_spans(sources: tf.Tensor, translations: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
    """[sentences, 2]: of the source's spans that the reference has too, how many the translation has, and all."""
    spans, distinct, (in_source, in_translation, in_reference) = _tally(SPAN, sources, translations, references)
    wanted = tf.minimum(in_source, in_reference)
    # Each occurrence in the source carries its share of the span's counts.
    shares = tf.stack([tf.minimum(wanted, in_translation), wanted], 1) / tf.maximum(in_source, 1)[:, None]
    return tf.round(tf.math.unsorted_segment_sum(tf.gather(shares, distinct), spans.value_rowids(), spans.nrows()))


def _tally(pattern: str, *texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor, list[tf.Tensor]]:
    """The first text's spans; each one's number among distinct pairs of row and span; each text's counts of those."""
    found = [_find(pattern, text) for text in texts]
    keys = [tf.strings.as_string(spans.value_rowids()) + " " + spans.values for spans in found]
    distinct, numbers = tf.unique(tf.concat(keys, 0))
    by_text = tf.split(numbers, tf.stack([tf.size(own) for own in keys]), num=len(keys))
    counts = [tf.math.unsorted_segment_sum(tf.ones_like(own), own, tf.size(distinct)) for own in by_text]
    return found[0], by_text[0], counts


def _find(pattern: str, texts: tf.Tensor) -> tf.RaggedTensor:
    """Languages group digits differently, so 1,000.5 and 1 000,5 both give 1000 and 5."""
    texts = tf.strings.regex_replace(texts, _MARK, "")
    for _ in range(2):  # matches cannot overlap, so one pass takes every other separator
        texts = tf.strings.regex_replace(texts, _THOUSANDS, r"\1\2")
    parts = tf.strings.split(tf.strings.regex_replace(texts, pattern, rf"{_MARK}\0{_MARK}"), _MARK)
    place_in_row = tf.range(tf.size(parts.values, tf.int64)) - tf.gather(parts.row_starts(), parts.value_rowids())
    return tf.ragged.boolean_mask(parts, parts.with_values(place_in_row % 2 == 1))
