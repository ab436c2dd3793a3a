"""Translates with a CTranslate2 export of Refit's, as the SavedModel does.

Each export has a copy of this file, as `translate.py`. It needs only ctranslate2 and sentencepiece.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import sentencepiece


class Translator:
    def __init__(self, folder: str | os.PathLike[str] = Path(__file__).parent, **options: Any) -> None:
        """`options` are those of `ctranslate2.Translator`, such as `compute_type="int8"`."""
        self._model = ctranslate2.Translator(os.fspath(folder), **options)
        self._pieces = sentencepiece.SentencePieceProcessor(
            model_proto=Path(folder, "sentencepiece.model").read_bytes()
        )
        self._search = json.loads(Path(folder, "search.json").read_bytes())

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """A blank sentence stays blank."""
        sources = [ids[: self._search["max_length"] - 1] for ids in self._pieces.encode(list(sentences))]
        translations = [""] * len(sources)
        # The longest translation allowed depends on the source's length, and a call has one limit.
        for length in set(map(len, sources)) - {0}:
            rows = [row for row, ids in enumerate(sources) if len(ids) == length]
            results = self._model.translate_batch(
                [self._pieces.id_to_piece(sources[row]) for row in rows],
                max_batch_size=64,
                beam_size=self._search["beam_size"],
                num_hypotheses=self._search["beam_size"],
                max_input_length=0,
                min_decoding_length=0,
                max_decoding_length=length + 1 + self._search["extra_length"],
                disable_unk=True,
                return_scores=True,
                return_end_token=True,
            )
            for row, result in zip(rows, results, strict=True):
                best, _ = max(zip(result.hypotheses, result.scores, strict=True), key=lambda pair: self._score(*pair))
                translations[row] = self._pieces.decode(best)
        return translations

    def _score(self, tokens: list[str], mean: float) -> float:
        """CTranslate2 divides a log probability by the length, and Refit by ((5 + length) / 6) ^ length_penalty."""
        return float(mean * len(tokens) / ((5 + len(tokens)) / 6) ** self._search["length_penalty"])
