"""Calls a stored translator, for the Evaluator and for `refit predict`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, cast

import pyarrow as pa
import tensorflow_text  # noqa: F401  (registers the tokenizer's ops, without which no translator loads)

from refit_components import progress
from refit_components.answering import Question
from refit_components.kinds.transformer import TranslationConfig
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
    """A line for each line of a text file, or for each row of a table."""
    if question.explain:
        raise InputError("--explain: a translator cannot explain its output.")
    config, signature = cast(TranslationConfig, question.config), _signature_for(question)
    tabular, done = not question.is_lines, question.share.first_row if question.share else 0

    def translated(sources: list[str]) -> pa.Table:
        nonlocal done
        translations, cut = translate_with(signature, sources)
        if cut.any():
            progress.warn(
                f"{question.file.path}, {'row' if tabular else 'line'} {done + 1 + cut.argmax()}: longer than "
                f"model.max_length, and translated only that far ({cut.sum():,} in all). Split it into sentences."
            )
        done += len(sources)
        return pa.table({"translation": pa.array(translations, pa.string())})

    if tabular:
        for rows in question.rows():
            yield rows.answered(translated(rows.values[config.source].fill_null("").to_pylist()))
    else:
        yield from map(translated, question.lines())


def _signature_for(question: Question) -> Any:
    """The exported search is fixed, so other settings need a new graph around the same weights."""
    stored, asked = question.model.plan.config, question.config
    changes = {key: getattr(asked, key) for key in _SEARCH_KEYS if getattr(asked, key) != getattr(stored, key)}
    return _retraced(question.model, **changes) if changes else signature_of(question.model)


@functools.lru_cache(maxsize=1)  # a worker answers many parts of one file
def _retraced(model: StoredModel, **changes: Any) -> Any:
    return Translator.load(model.path, **changes).module.translate
