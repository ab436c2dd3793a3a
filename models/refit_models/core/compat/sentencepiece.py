"""The fields of a SentencePiece model file that Refit edits. Protobuf carries the others along untouched.

SentencePiece's own generated module needs a newer protobuf than TFX 1.16 allows.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

UNKNOWN_PIECE, CONTROL_PIECE, UNUSED_PIECE, BYTE_PIECE = 2, 3, 5, 6

# For each message, its fields' numbers and types, as in sentencepiece_model.proto.
_MESSAGES = {
    "Model": {
        "pieces": (1, "Piece"),
        "trainer_spec": (2, "TrainerSpec"),
        "normalizer_spec": (3, "NormalizerSpec"),
        "self_test_data": (4, "bytes"),
        "denormalizer_spec": (5, "NormalizerSpec"),
    },
    "Piece": {"piece": (1, "string"), "score": (2, "float"), "type": (3, "int32")},
    "TrainerSpec": {
        "byte_fallback": (35, "bool"),
        "unk_piece": (45, "string"),
        "eos_piece": (47, "string"),
        "pad_piece": (48, "string"),
    },
    "NormalizerSpec": {
        "name": (1, "string"),
        "precompiled_charsmap": (2, "bytes"),
        "remove_extra_whitespaces": (4, "bool"),
    },
}


def _classes() -> list[Any]:
    """Builds the protobuf classes of a model and of a piece from `_MESSAGES`."""
    file = descriptor_pb2.FileDescriptorProto(name="refit_sentencepiece.proto", package="refit")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if key == "pieces" else "LABEL_OPTIONAL"
            if kind in _MESSAGES:
                message.field.add(name=key, number=number, label=label, type="TYPE_MESSAGE", type_name=f".refit.{kind}")
            else:
                message.field.add(name=key, number=number, label=label, type=f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file])
    return [classes["refit.Model"], classes["refit.Piece"]]


ModelProto, Piece = _classes()
