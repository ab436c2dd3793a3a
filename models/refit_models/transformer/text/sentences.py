"""A line's sentences. TensorFlow Text proposes the breaks, and those inside a number or after a title are dropped."""

from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from refit_models.transformer.text.spans import EMOJI, SPAN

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
        """The lines again, with `translations` in place of `text`. No space follows a full-width mark."""
        whole = self.before + translations + self.after
        spaceless = tf.strings.regex_full_match(whole, rf"|\C*[。！？]{CLOSERS}")
        spaced = tf.where(spaceless, whole, whole + " ")
        lines = tf.strings.unsorted_segment_join(spaced, self.lines, self.line_count)
        return tf.strings.regex_replace(lines, " $", "")


def split_sentences(lines: tf.Tensor) -> Sentences:
    """Emoji at a sentence's ends are kept from the model, and so is a sentence with no word."""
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
    """Pieces that add up to each line, but for white space at its end."""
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
