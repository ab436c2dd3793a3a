"""Calls a stored translator, for the Evaluator and for `refit predict`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import pyarrow as pa
import tensorflow_text  # noqa: F401  (registers the tokenizer's ops, without which no translator loads)

from refit_components.kinds.transformer.config import SEARCH_KEYS, TranslationConfig
from refit_components.predict.request import PredictRequest
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.transformer.text import Answer
from refit_models.transformer.translator import Translator, loss_warnings, translate_with


def signature_of(model: StoredModel) -> Any:
    """Returns a model's `translate` signature, and refuses a model that has none of the right form."""
    signature = model.module.signatures.get("translate")
    takes_source = signature is not None and set(signature.structured_input_signature[1]) == {"source"}
    if not takes_source or "translation" not in signature.structured_outputs:
        raise InputError(
            "The model has no signature `translate` from the strings `source` to the strings `translation`. "
            "Export it with one."
        )
    return signature


def generated(model: StoredModel, sources: Sequence[str]) -> list[str]:
    """Returns the model's own translations, by which it is judged. Looking up approved ones would hide its faults."""
    signature = model.module.signatures.get("generate") if not model.plan.foreign else None
    return [answer.translation for answer in translate_with(signature or signature_of(model), sources)]


def predict_tables(request: PredictRequest) -> Iterator[pa.Table]:
    """Yields `translation` and `lost` for each line of a text file or row of a table, and warns of what is lost."""
    if request.explain:
        raise InputError("--explain: a translator cannot explain its output.")
    config, signature = cast(TranslationConfig, request.config), _signature_for(request)
    tabular, done = not request.is_lines, request.shard.first_row if request.shard else 0
    # A version without masks, of an earlier release or another tool, gives the one column that it always gave.
    fields = Answer._fields if "generate" in request.model.module.signatures else Answer._fields[:1]
    unit = f"{request.file.path}, {'row' if tabular else 'line'}"

    def translated(sources: list[str]) -> pa.Table:
        nonlocal done
        answers = translate_with(signature, sources)
        columns = {name: pa.array([getattr(one, name) for one in answers], pa.string()) for name in fields}
        for warning in loss_warnings([answer.lost for answer in answers], unit, done + 1):
            progress.warn(warning)
        done += len(sources)
        return pa.table(columns)

    if tabular:
        for rows in request.rows():
            yield rows.answered(translated(rows.values[config.source].fill_null("").to_pylist()))
    else:
        yield from map(translated, request.lines())


def _signature_for(request: PredictRequest) -> Any:
    """Returns the signature that searches as the request asks.

    The exported search is fixed, so other settings need a new graph around the same weights.
    """
    stored, asked = request.model.config, request.config
    changes = {key: getattr(asked, key) for key in SEARCH_KEYS if getattr(asked, key) != getattr(stored, key)}
    return _retraced(request.model, **changes) if changes else signature_of(request.model)


@functools.lru_cache(maxsize=1)  # a worker answers many shards of one file
def _retraced(model: StoredModel, **changes: Any) -> Any:
    return Translator.load(model.path, **changes).module.translate
