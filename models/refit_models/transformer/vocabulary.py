"""The subword vocabulary that both languages share, made of SentencePiece models.

A model is learned here, or comes from a user or a pretrained translator. Either way its serialized form is then edited,
so that it has Refit's special ids, can spell any character in bytes, and leaves targets as they were written.
"""

import functools
import io
import re
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from refit_models.core.compat.sentencepiece import (
    BYTE_PIECE,
    CONTROL_PIECE,
    UNKNOWN_PIECE,
    UNUSED_PIECE,
    ModelProto,
    Piece,
)
from refit_models.core.errors import InputError

PAD, END, UNKNOWN = 0, 1, 2
START = PAD  # the decoder's first input; never a label, so the id is free
SAMPLE = 500_000  # pairs that a vocabulary is learned from
LANGUAGE_TAG = re.compile(r">>\S+<<")  # by which a multilingual Marian model is told what to write

_SPECIAL = {"<pad>": CONTROL_PIECE, "</s>": CONTROL_PIECE, "<unk>": UNKNOWN_PIECE}  # in the order of their ids
_LAST_TO_MERGE = -1e9


class Vocabulary:
    """A SentencePiece model for sources and one for targets, which give a piece the same id."""

    def __init__(self, serialized: bytes, for_targets: bytes | None = None, prefix: str | None = None) -> None:
        """`prefix` goes before every source: a task of T5's, or a language tag of Marian's."""
        self.serialized, self.for_targets = serialized, for_targets or serialized
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.target_processor = sentencepiece.SentencePieceProcessor(model_proto=self.for_targets)
        self.prefix = (prefix or "").strip()
        self.prefix_ids: list[int] = self.processor.encode(self.prefix)
        if LANGUAGE_TAG.fullmatch(self.prefix):
            self.prefix_ids = [self.processor.piece_to_id(self.prefix)]
            if self.prefix_ids == [UNKNOWN]:
                raise InputError(f"`prefix`: the model has no language tag {self.prefix}.")

    @classmethod
    def learn(cls, sentences: Sequence[str], size: int, character_coverage: float = 1.0) -> "Vocabulary":
        """Learns at most `size` subwords by byte-pair encoding, and adds the 256 bytes.

        Numbers are split into single digits, which are easier to copy.
        """
        learned = _learn(sentences, size, character_coverage)
        return cls(_source_model(learned), learned).lossless()

    @classmethod
    def read(cls, path: str) -> "Vocabulary":
        """Takes any SentencePiece model's file. The vocabulary cuts text as that does, but has other ids."""
        serialized = read_sentencepiece(Path(path))
        return cls(renumbered(serialized, ordinary_pieces(serialized))).lossless()

    def lossless(self) -> "Vocabulary":
        """Returns a vocabulary that reads any character and writes targets as they were. Every id keeps its meaning."""
        for_targets = _target_model(_with_bytes(self.for_targets))
        return Vocabulary(_with_bytes(self.serialized), for_targets, self.prefix)

    def with_letters(self, letters: Sequence[str]) -> "Vocabulary":
        """Returns the vocabulary with a piece for each of these letters, after its own."""
        models = [ModelProto.FromString(serialized) for serialized in (self.serialized, self.for_targets)]
        for model in models:
            score = min(piece.score for piece in model.pieces if piece.score > _LAST_TO_MERGE)
            model.pieces.extend(Piece(piece=letter, score=score) for letter in letters)
        return Vocabulary(models[0].SerializeToString(), models[1].SerializeToString(), self.prefix)

    def with_prefix(self, prefix: str | None) -> "Vocabulary":
        return Vocabulary(self.serialized, self.for_targets, prefix)

    def __len__(self) -> int:
        return self.processor.vocab_size()

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Returns each source's ids, from the prefix to END."""
        encoded = self.processor.encode(sentences, add_eos=True)
        return [self.prefix_ids + ids for ids in encoded] if self.prefix_ids else encoded

    def encode_targets(self, sentences: list[str]) -> list[list[int]]:
        """Returns each target's ids, ending in END."""
        return self.target_processor.encode([sentence.strip() for sentence in sentences], add_eos=True)

    def characters(self) -> set[str]:
        """Returns the characters that a source may hold without their being spelt in bytes, or read as unknown."""
        return {piece for piece in ordinary_pieces(self.serialized) if len(piece) == 1}


def read_sentencepiece(path: Path) -> bytes:
    """Returns the bytes of a SentencePiece model's file, and refuses any other file."""
    try:
        serialized = path.read_bytes()
        sentencepiece.SentencePieceProcessor().load_from_serialized_proto(serialized)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from None
    except (RuntimeError, ValueError):
        raise InputError(f"{path} is no SentencePiece model. Give the .model or .spm file, not the .vocab.") from None
    return serialized


def ordinary_pieces(serialized: bytes) -> list[str]:
    """Returns a model's pieces that stand for text, in the order of their ids."""
    special = CONTROL_PIECE, UNKNOWN_PIECE
    return [piece.piece for piece in ModelProto.FromString(serialized).pieces if piece.type not in special]


def renumbered(serialized: bytes, pieces: Sequence[str]) -> bytes:
    """Returns the model with Refit's three special ids, and then `pieces`.

    Those that it lacked are only for decoding.
    """
    model = ModelProto.FromString(serialized)
    own = {piece.piece: piece for piece in ModelProto.FromString(serialized).pieces}
    del model.pieces[:]
    model.ClearField("self_test_data")
    model.pieces.extend(Piece(piece=name, type=kind) for name, kind in _SPECIAL.items())
    model.pieces.extend(
        own[name] if name in own else Piece(piece=name, type=UNUSED_PIECE, score=_LAST_TO_MERGE) for name in pieces
    )
    spec = model.trainer_spec
    spec.pad_piece, spec.eos_piece, spec.unk_piece = _SPECIAL
    return model.SerializeToString()


def _learn(sentences: Sequence[str], size: int, character_coverage: float) -> bytes:
    """Runs SentencePiece's trainer, and turns its complaints about the data into errors that name a remedy."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=character_coverage,
            pad_id=PAD,
            eos_id=END,
            unk_id=UNKNOWN,
            bos_id=-1,
            normalization_rule_name="identity",
            split_digits=True,
            minloglevel=2,
        )
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"The text's characters alone need {needed[1]} subwords, and `vocabulary_size` is {size}. "
                "Raise it, or lower `character_coverage`."
            ) from None
        if "empty()" in str(error):
            raise InputError("The training text has no sentence to learn subwords from. Give one a line.") from None
        raise
    return model.getvalue()


def _with_bytes(serialized: bytes) -> bytes:
    """Returns the model with 256 more pieces at its end, which spell in UTF-8 any character that it lacks."""
    model = ModelProto.FromString(serialized)
    if not model.trainer_spec.byte_fallback:
        model.trainer_spec.byte_fallback = True
        model.pieces.extend(Piece(piece=f"<0x{byte:02X}>", type=BYTE_PIECE) for byte in range(256))
    return model.SerializeToString()


def _target_model(serialized: bytes) -> bytes:
    """Returns the model such that decoding gives back what was encoded, but for line breaks, which become spaces."""
    model = ModelProto.FromString(serialized)
    model.normalizer_spec.name, model.normalizer_spec.precompiled_charsmap = "user_defined", _line_breaks()
    model.normalizer_spec.remove_extra_whitespaces = False
    model.ClearField("denormalizer_spec")
    return model.SerializeToString()


def _source_model(serialized: bytes) -> bytes:
    """Returns the model with a normalization that changes nothing a reader could see."""
    model = ModelProto.FromString(serialized)
    model.normalizer_spec.name, model.normalizer_spec.precompiled_charsmap = "user_defined", _invisible_changes()
    return model.SerializeToString()


@functools.cache
def _line_breaks() -> bytes:
    return _compiled({"\n": " ", "\r": " "})


@functools.cache
def _invisible_changes() -> bytes:
    """Returns the rules for sources: any white space is a space, control characters go, and accents are composed."""
    rules = dict.fromkeys("\u200b\ufeff", "")
    for character in map(chr, range(1, 0xD800)):
        if character.isspace():
            rules[character] = " "
        elif unicodedata.category(character) == "Cc":
            rules[character] = ""
        elif (parts := unicodedata.normalize("NFD", character)) != character:
            rules[parts] = unicodedata.normalize("NFC", character)
    return _compiled(rules)


def _compiled(rules: dict[str, str]) -> bytes:
    """Compiles replacements into a model's map of characters. SentencePiece reads such rules only from a file."""

    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    with tempfile.TemporaryDirectory(prefix="refit-") as folder:
        path = Path(folder, "rules.tsv")
        path.write_text(
            "".join(f"{code_points(old)}\t{code_points(new)}\n" for old, new in rules.items() if old != new)
        )
        sentencepiece.set_min_log_level(2)
        compiled = sentencepiece.SentencePieceNormalizer(rule_tsv=str(path)).serialized_model_proto()
    return ModelProto.FromString(compiled).normalizer_spec.precompiled_charsmap
