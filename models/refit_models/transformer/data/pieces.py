"""Edits of SentencePiece models: other ids, pieces for bytes, and what is normalized."""

import functools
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

_SPECIAL = {"<pad>": CONTROL_PIECE, "</s>": CONTROL_PIECE, "<unk>": UNKNOWN_PIECE}  # in the order of their ids
_LAST_TO_MERGE = -1e9


def ordinary_pieces(serialized: bytes) -> list[str]:
    """Those that stand for text."""
    special = CONTROL_PIECE, UNKNOWN_PIECE
    return [piece.piece for piece in ModelProto.FromString(serialized).pieces if piece.type not in special]


def renumbered(serialized: bytes, pieces: Sequence[str]) -> bytes:
    """The model with Refit's three special ids, and then `pieces`. Those that it lacked are only for decoding."""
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


def with_bytes(serialized: bytes) -> bytes:
    """The model with 256 more pieces at its end, which spell in UTF-8 any character that it lacks."""
    model = ModelProto.FromString(serialized)
    if not model.trainer_spec.byte_fallback:
        model.trainer_spec.byte_fallback = True
        model.pieces.extend(Piece(piece=f"<0x{byte:02X}>", type=BYTE_PIECE) for byte in range(256))
    return model.SerializeToString()


def for_targets(serialized: bytes) -> bytes:
    """The model such that decoding gives back what was encoded, but for line breaks, which become spaces."""
    model = ModelProto.FromString(serialized)
    model.normalizer_spec.name, model.normalizer_spec.precompiled_charsmap = "user_defined", _line_breaks()
    model.normalizer_spec.remove_extra_whitespaces = False
    model.ClearField("denormalizer_spec")
    return model.SerializeToString()


def for_sources(serialized: bytes) -> bytes:
    """The model with a normalization that changes nothing a reader could see."""
    model = ModelProto.FromString(serialized)
    model.normalizer_spec.name, model.normalizer_spec.precompiled_charsmap = "user_defined", _invisible_changes()
    return model.SerializeToString()


@functools.cache
def _line_breaks() -> bytes:
    return _compiled({"\n": " ", "\r": " "})


@functools.cache
def _invisible_changes() -> bytes:
    """Any white space is a space, control characters go, and accents are composed as in NFC."""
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
