"""The subword vocabulary that both languages share."""

import io
import re
from collections.abc import Sequence

import sentencepiece

from refit_models.errors import InputError

PAD, END, UNKNOWN = 0, 1, 2
START = PAD  # the decoder's first input; never a label, so the id is free
SAMPLE = 500_000  # pairs that a vocabulary is learned from


class Vocabulary:
    """A SentencePiece model."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def learn(cls, sentences: Sequence[str], size: int, character_coverage: float = 1.0) -> "Vocabulary":
        """At most `size` subwords by byte-pair encoding, of text normalized by NFKC."""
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
        return cls(model.getvalue())

    def __len__(self) -> int:
        return self.processor.vocab_size()

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Each sentence's ids, ending in END."""
        return self.processor.encode(sentences, add_eos=True)
