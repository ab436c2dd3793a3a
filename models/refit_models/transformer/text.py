"""What happens to text around the model, as TensorFlow ops, so that every way of serving has it.

Before the model, `split_sentences` takes each line apart. After it, `lost_spans` checks the *spans* that a translation
must copy: numbers, placeholders, tags, addresses and emoji. The patterns are RE2's, in which `\\C` is any byte.
"""

from collections.abc import Collection
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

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

_TITLES = "Mrs?|Ms|Drs?|Prof|St|Mt|Jr|Sr|Sra|Mme|Mlle|Hr|Fr|Gen|Gov|Sen|Rev|Lt|Col|Capt|Sgt"
_SHORT_FORMS = "Nr|Fig|Abb|Vol|Art|Inc|Ltd|Co|Corp|Jan|Feb|Aug|Sept?|O[ck]t|Nov|De[cz]|vs|cf|ca|approx|bzw|ggf|inkl|vgl"
_ORDINAL = r"(?:^|\b(?i:am|im|vom|zum|zur|beim|der|die|das|den|dem|des) )\d\d?"  # a list's item, or a German date
ABBREVIATION = rf"(?:(?:^|[\s(.])(?:{_TITLES}|{_SHORT_FORMS}|[A-Za-z])|{_ORDINAL})\."
"""The end of a text whose full stop ends no sentence. RE2 and Python read it alike."""
CLOSERS = r"""(?:["'”“’»«)\]」』）]|</\w+>)*"""
"""What belongs to a sentence after its last mark."""

_SPACE = r"[\s\pZ\x{85}]"
_CONTEXT = 120  # bytes on each side of a break


class Sentences(NamedTuple):
    """The sentences of some lines. Each is `before + text + after`, and only `text` is for the model."""

    before: tf.Tensor
    text: tf.Tensor
    after: tf.Tensor
    lines: tf.Tensor
    """Each sentence's line."""
    line_count: tf.Tensor

    def joined(self, translations: tf.Tensor) -> tf.Tensor:
        """Puts the lines together again, with `translations` in place of `text`. No space follows a full-width mark."""
        whole = self.before + translations + self.after
        spaceless = tf.strings.regex_full_match(whole, rf"|\C*[。！？]{CLOSERS}")
        spaced = tf.where(spaceless, whole, whole + " ")
        lines = tf.strings.unsorted_segment_join(spaced, self.lines, self.line_count)
        return tf.strings.regex_replace(lines, " $", "")


def split_sentences(lines: tf.Tensor) -> Sentences:
    """Splits lines into sentences. Emoji at a sentence's ends are kept from the model, and so is one with no word."""
    pieces = _cut(lines)
    whole = tf.strings.regex_replace(pieces.values, rf"^{_SPACE}+|{_SPACE}+$", "")
    has_word = tf.strings.regex_full_match(tf.strings.regex_replace(whole, SPAN, ""), r"\C*\pL\C*")
    rest = tf.where(has_word, tf.strings.regex_replace(whole, rf"^(?:{EMOJI}{_SPACE}*)+", ""), "")
    text = tf.strings.regex_replace(rest, rf"(?:{_SPACE}*{EMOJI})+$", "")
    length, start = tf.strings.length(whole), tf.strings.length(whole) - tf.strings.length(rest)
    before = tf.strings.substr(whole, tf.zeros_like(start), start)
    after = tf.strings.substr(rest, tf.strings.length(text), length)
    return Sentences(before, text, after, pieces.value_rowids(), pieces.nrows())


def _cut(lines: tf.Tensor) -> tf.RaggedTensor:
    """Cuts each line at its sentence breaks, into pieces that add up to it but for white space at its end.

    TensorFlow Text proposes the breaks, and those inside a number or a tag, or after an abbreviation, are dropped.
    """
    _, _, proposed = tensorflow_text.StateBasedSentenceBreaker().break_sentences_with_offsets(lines)
    rows, ends = proposed.value_rowids(), tf.cast(proposed.values, tf.int32)
    # A view of each line for each of its breaks would copy long lines many times, so all are read from one string.
    text, lengths = tf.strings.reduce_join(lines), tf.strings.length(lines)
    line_starts, line_ends = (tf.gather(tf.cumsum(lengths, exclusive=first), rows) for first in (True, False))
    ends += line_starts

    def between(starts: tf.Tensor, stops: tf.Tensor) -> tf.Tensor:
        return tf.strings.substr(text, starts, stops - starts)

    before = between(tf.maximum(ends - _CONTEXT, line_starts), ends)
    ahead = between(ends, tf.minimum(ends + _CONTEXT, line_ends))
    # Closing quotes, brackets and tags stay with the sentence that they end.
    after = tf.strings.regex_replace(ahead, f"^{CLOSERS}", "")
    ends += tf.strings.length(ahead) - tf.strings.length(after)

    matches = tf.strings.regex_full_match
    stands_apart = matches(after, rf"{_SPACE}\C*") | matches(before, rf"\C*[。！？]{CLOSERS}")
    # A small letter goes on with the sentence, unless the writer uses no capitals.
    capitalizes = tf.gather(matches(lines, r"\PL*\p{Lu}\C*"), rows)
    goes_on = capitalizes & matches(after, rf"{_SPACE}*\p{{Ll}}\C*")
    is_inside = matches(before, rf"\C*(?:{ABBREVIATION}|<\w[^<>]*|\{{[^{{}}]*)")
    is_last = tf.equal(tf.range(tf.size(rows, tf.int64)) + 1, tf.gather(proposed.row_limits(), rows))
    kept = is_last | (stands_apart & ~goes_on & ~is_inside)

    rows, ends, line_starts = (part[kept] for part in (rows, tf.where(is_last, line_ends, ends), line_starts))
    starts = tf.maximum(tf.concat([[0], ends], 0)[:-1], line_starts)
    pieces = between(starts, tf.maximum(starts, ends))
    return tf.RaggedTensor.from_value_rowids(pieces, rows, tf.size(lines, tf.int64), validate=False)


def lost_spans(sources: tf.Tensor, translations: tf.Tensor, known: Collection[str] = ()) -> tf.Tensor:
    """Returns, for each source, the spans that its translation lacks, joined by spaces.

    If the model's `known` characters are given, a run of other letters or symbols is a span too. So is what would break
    a program: a printf placeholder or a stray byte that it adds, and unnumbered placeholders in another order.
    """
    pattern = SPAN
    if known:
        listed = "".join(rf"\x{{{ord(character):X}}}" for character in sorted(known))
        pattern += rf"|[^{listed}\pZ\pC\pM\pP\pN<$]+"
    lost, added = _lacking(pattern, sources, translations), _lacking(f"{_PRINTF}|{_GARBAGE}", translations, sources)
    changed = _joined(tf.concat([lost, added], 1))
    wanted, found = (_joined(_find(f"%%|%{_CONVERSION}", texts)) for texts in (sources, translations))
    return tf.where((changed == "") & (wanted != found), wanted, changed)


def preserved_spans(sources: tf.Tensor, translations: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
    """Counts the source's spans that the reference has too, as [sentences, 2]: those in the translation, and all."""
    spans, distinct, (in_source, in_translation, in_reference) = _tally(SPAN, sources, translations, references)
    wanted = tf.minimum(in_source, in_reference)
    # Each occurrence in the source carries its share of the span's counts.
    shares = tf.stack([tf.minimum(wanted, in_translation), wanted], 1) / tf.maximum(in_source, 1)[:, None]
    return tf.round(tf.math.unsorted_segment_sum(tf.gather(shares, distinct), spans.value_rowids(), spans.nrows()))


def _lacking(pattern: str, texts: tf.Tensor, others: tf.Tensor) -> tf.RaggedTensor:
    """Returns the spans of each text that occur less often in its counterpart among `others`."""
    spans, distinct, (wanted, found) = _tally(pattern, texts, others)
    return tf.ragged.boolean_mask(spans, spans.with_values(tf.gather(found < wanted, distinct)))


def _joined(spans: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.reduce_join(spans, axis=1, separator=" ")


def _tally(pattern: str, *texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor, list[tf.Tensor]]:
    """Counts the spans of several texts of the same rows.

    It returns the first text's spans, the number of each among the distinct pairs of a row and a span, and each text's
    counts of those pairs.
    """
    found = [_find(pattern, text) for text in texts]
    keys = [tf.strings.as_string(spans.value_rowids()) + " " + spans.values for spans in found]
    distinct, numbers = tf.unique(tf.concat(keys, 0))
    by_text = tf.split(numbers, tf.stack([tf.size(own) for own in keys]), num=len(keys))
    counts = [tf.math.unsorted_segment_sum(tf.ones_like(own), own, tf.size(distinct)) for own in by_text]
    return found[0], by_text[0], counts


def _find(pattern: str, texts: tf.Tensor) -> tf.RaggedTensor:
    """Returns each text's matches, [texts, None].

    Languages group digits differently, so 1,000.5 and 1 000,5 both give 1000 and 5.
    """
    texts = tf.strings.regex_replace(texts, _MARK, "")
    for _ in range(2):  # matches cannot overlap, so one pass takes every other separator
        texts = tf.strings.regex_replace(texts, _THOUSANDS, r"\1\2")
    # TensorFlow has no op that finds all matches. With a mark on both sides of each, they are every other part.
    parts = tf.strings.split(tf.strings.regex_replace(texts, pattern, rf"{_MARK}\0{_MARK}"), _MARK)
    place_in_row = tf.range(tf.size(parts.values, tf.int64)) - tf.gather(parts.row_starts(), parts.value_rowids())
    return tf.ragged.boolean_mask(parts, parts.with_values(place_in_row % 2 == 1))
