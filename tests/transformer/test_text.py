"""Text comes out as it was written: the vocabulary, sentences, spans that must be copied, and the files."""

import io

import pytest
import sentencepiece
import tensorflow as tf
import tensorflow_text
from hypothesis import given, settings
from hypothesis import strategies as st

from refit_models.core.errors import InputError
from refit_models.transformer.text import lost_spans, preserved_spans, split_sentences
from refit_models.transformer.translator import loss_warnings
from refit_models.transformer.vocabulary import END, UNKNOWN, Vocabulary
from tests.transformer import toy

AS_WRITTEN = [
    "10⁶",
    "1½",
    "m²",
    "Acme™",
    "你好，世界",
    "می\u200cخواهم",
    "Prix\u00a0: 5",
    "a  b\tc",
    "ﬁn",
    "👍🏽 {name}",
]
TOY = [sentence for side in toy.sentences(200, seed=0) for sentence in side]
UNTRAINED = Vocabulary.learn(TOY, 100)


@pytest.mark.parametrize("seen", [AS_WRITTEN, []], ids=["seen", "unseen"])
def test_the_served_graph_writes_targets_as_they_were_written(seen):
    vocabulary = Vocabulary.learn(TOY + seen, 150)
    ids = tf.ragged.constant([ids[:-1] for ids in vocabulary.encode_targets(AS_WRITTEN)])
    written = tensorflow_text.SentencepieceTokenizer(vocabulary.for_targets).detokenize(ids)
    assert [text.decode() for text in written.numpy()] == AS_WRITTEN


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n▁")))
def test_any_character_can_be_read_and_written(text):
    assert UNKNOWN not in UNTRAINED.encode([text])[0]
    assert UNTRAINED.target_processor.decode(UNTRAINED.encode_targets([text])) == [text.strip()]


def test_a_source_loses_only_what_cannot_be_seen():
    assert UNTRAINED.encode(["\ufeffFu\u0308nf\u00a0\tsechs\x07 "]) == UNTRAINED.encode(["Fünf sechs"])
    assert UNTRAINED.encode(["m²"]) != UNTRAINED.encode(["m2"])


@pytest.mark.parametrize("options", [{"model_type": "unigram"}, {"model_type": "bpe", "byte_fallback": True}])
def test_an_existing_model_cuts_text_as_it_did(options, tmp_path):
    model = io.BytesIO()
    options |= {"vocab_size": 320, "hard_vocab_limit": False, "user_defined_symbols": ["<br>"], "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TOY), model_writer=model, **options)
    (tmp_path / "own.model").write_bytes(model.getvalue())
    vocabulary, text = Vocabulary.read(tmp_path / "own.model"), "one<br>sechs zweier"
    ((*ids, end),) = vocabulary.encode([text])
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert (vocabulary.processor.id_to_piece(ids), end) == (theirs.encode(text, out_type=str), END)
    assert vocabulary.target_processor.decode(vocabulary.encode_targets(AS_WRITTEN)) == AS_WRITTEN
    with pytest.raises(InputError, match="Cannot open"):
        Vocabulary.read(tmp_path / "absent.model")


LINES = {
    "A dog runs. A cat sits!  Does it? Yes": ["A dog runs.", "A cat sits!", "Does it?", "Yes"],
    "a dog runs. a cat sits.": ["a dog runs.", "a cat sits."],
    "Mr. J. Smith paid $3.50 at a.com/b?c=1 on Jan. 5. He left.": [
        "Mr. J. Smith paid $3.50 at a.com/b?c=1 on Jan. 5.",
        "He left.",
    ],
    "Er kam am 3. Mai, z. B. nach St. Gallen. Dann ging er.": [
        "Er kam am 3. Mai, z. B. nach St. Gallen.",
        "Dann ging er.",
    ],
    'He said "Stop." (She did.) Yahoo! is big.': ['He said "Stop."', "(She did.)", "Yahoo! is big."],
    '<b>Hi.</b> See <a title="A. Bc. De">this</a>.': ["<b>Hi.</b>", 'See <a title="A. Bc. De">this</a>.'],
    "东京很大。「你好！」是的": ["东京很大。", "「你好！」", "是的"],
    "यह है। هل؟ نعم": ["यह है।", "هل؟", "نعم"],
    "🎉 Great 👍🏽": ["Great"],
    "Thanks! 😀": ["Thanks!"],
    "https://a.com/b 47": [],
    "": [],
    " \u00a0": [],
}


def test_lines_are_split_into_sentences_and_put_together_again():
    sentences = split_sentences(tf.constant(list(LINES)))
    found = [
        [text.decode() for text in sentences.text[sentences.lines == row].numpy() if text] for row in range(len(LINES))
    ]
    assert found == list(LINES.values())
    joined = sentences.joined(sentences.text).numpy()
    assert [line.decode() for line in joined] == [" ".join(line.split()) for line in LINES]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("aB1 .!。\"')<>{}😀é", max_size=30), max_size=8))
def test_splitting_loses_no_character(lines):
    sentences = split_sentences(tf.constant(lines, tf.string))
    joined = sentences.joined(sentences.text).numpy()
    assert [line.decode().replace(" ", "") for line in joined] == [line.replace(" ", "") for line in lines]


LOSSES = [
    ("%s has %d", "%d hat %s", "%s %d"),
    ("%1$s has %2$d", "%2$d hat %1$s", ""),
    ("Open %s", "%s %n öffnen", "%n"),
    ("%.*s: %m, %1, 100%%", "1, 100%", "%.*s %m %1 %%"),
    (r"One.\nTwo {n, plural, one {x}}", "Eins._nZwei n, plural, eins {x}", r"\n { }"),
    ("Cannot open", "\x10\ufffd N", "\x10\ufffd"),
    ("Hi {name}, {{ n }} ${x} %s %(a)d %1$s", "Hallo {Name}", "{name} {{ n }} ${x} %s %(a)d %1$s"),
    ("47 dogs", "147 Hunde", "47"),
    ("5 or 5", "5", "5 5"),
    ("10⁶", "106", "10⁶"),
    ("1,000,000.5 or 20% of it", "1 000 000,5 oder 20 % davon", ""),
    ("<b>Go</b> &amp; see", "<b>Geh und sieh", "</b> &amp;"),
    ("At https://a.com/b, or me@a.com.", "Auf https://a.com/b oder ich@a.com", "me@a.com"),
    ("a 😀 b", "a b", "😀"),
    ("in 東京", "in Tokio", "東京"),
    ("in 東京", "in 東京.", ""),
    ("", "", ""),
]


def test_what_a_translation_lacks_is_found():
    sources, translations, expected = zip(*LOSSES, strict=True)
    lost = lost_spans(tf.constant(sources), tf.constant(translations), known=set(map(chr, range(128))))
    assert tuple(spans.decode() for spans in lost.numpy()) == expected


def test_only_spans_that_the_reference_keeps_are_counted():
    texts = ["2 dogs, 3 cats, {a} {a}", "none"], ["2 Hunde, 3 Katzen, {a}", "7"], ["zwei Hunde, 3 Katzen, {a} {a}", "7"]
    assert preserved_spans(*map(tf.constant, texts)).numpy().tolist() == [[2, 3], [0, 0]]


def test_every_line_with_a_loss_is_named():
    warnings = list(loss_warnings(["", *["47"] * 22], "line", first=101))
    assert warnings[0] == "line 102: the translation lacks or garbles '47'."
    assert warnings[-1].startswith("line 122, 123: ")
