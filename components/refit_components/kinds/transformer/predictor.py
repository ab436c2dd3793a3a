"""Calls a stored translator, for the Evaluator and for `refit predict`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import tensorflow_text  # noqa: F401  (registers the tokenizer's ops, without which no translator loads)

from refit_components import progress
from refit_components.answering import Question
from refit_components.stored_model import StoredModel
from refit_models.errors import InputError
from refit_models.transformer.translator import Translator, translate_with

_SEARCH_KEYS = ("beam_size", "length_penalty", "extra_length", "max_length")


def signature_of(model: StoredModel) -> Any:
    signature = model.module.signatures.get("translate")
    takes_source = signature is not None and set(signature.structured_input_signature[1]) == {"source"}
    if not takes_source or "translation" not in signature.structured_outputs:
        raise InputError(
            "The model has no signature `translate` from the strings `source` to the strings `translation`. "
            "Export it with one."
        )
    return signature


def answer(question: Question) -> Iterator[pa.Table]:
    if question.explain or question.keep:
        flag = "--explain" if question.explain else "--keep"
        raise InputError(f"{flag} does not apply to a translator, which gives one line of text for each line.")
    stored, asked = question.model.plan.config, question.config
    changes = {key: getattr(asked, key) for key in _SEARCH_KEYS if getattr(asked, key) != getattr(stored, key)}
    # The exported search is fixed, so other settings need a new graph around the same weights.
    signature = (
        Translator.load(question.model.path, **changes).module.translate if changes else signature_of(question.model)
    )
    first = 1
    for lines in question.lines():
        translations, cut = translate_with(signature, lines)
        if cut.any():
            progress.warn(
                f"{question.file.path}, line {first + cut.argmax()}: longer than model.max_length, and translated only "
                f"that far ({cut.sum():,} in all). Give one sentence a line."
            )
        first += len(lines)
        yield pa.table({"translation": pa.array(translations, pa.string())})
