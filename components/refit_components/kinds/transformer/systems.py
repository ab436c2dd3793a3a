"""Scores the output of other systems, beside stored versions, for `refit evaluate`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from refit_components.data.reading.reader import Reader, ReadOptions, cells_of
from refit_components.data.sources.files import DataFile
from refit_components.data.sources.streams import read_lines
from refit_components.data.values.cells import as_text, plain
from refit_components.evaluation.measure import compare
from refit_components.evaluation.results import Comparison
from refit_components.kinds.transformer.config import TranslationConfig
from refit_components.kinds.transformer.predict import signature_of
from refit_components.kinds.transformer.statistics import sentence_statistics, translation_metrics
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.transformer.inference.translator import translate_with
from refit_models.transformer.scores import Scorer, tokenizer_for


def compare_systems(
    config: TranslationConfig, file: DataFile, models: Mapping[int, StoredModel], systems: Sequence[str]
) -> Comparison:
    """Each of `systems` is a file with a line for each row of `file`."""
    sources, *references = _texts(config, file)
    from_files = {path: _lines(path, file, len(sources)) for path in systems}
    outputs: dict[int | str, list[str]] = {
        number: translate_with(signature_of(model), sources).texts for number, model in models.items()
    }
    outputs.update(from_files.items())
    tokenizer = tokenizer_for(config, references[0])
    scorer = Scorer(tokenizer)
    statistics = {
        name: sentence_statistics(scorer, sources, translations, references) for name, translations in outputs.items()
    }
    _, units = np.unique(np.array(sources, object), return_inverse=True)  # repeats of a sentence are no more evidence
    return compare(statistics, units, translation_metrics(tokenizer), scorer.signatures(len(references)))


def _texts(config: TranslationConfig, file: DataFile) -> list[list[str]]:
    """The sources, and then each set of references."""
    sides = config.source, config.target
    reader = Reader(file, ReadOptions(known=sides, only=()))
    columns: dict[str, list[str]] = {}
    for batch in reader.batches():
        names = batch.raw.column_names
        reader.require({config.source: "model.source", config.target: "model.target, or --reference"}, names)
        further = (f"{config.target}_{number}" for number in itertools.count(2))
        for name in *sides, *itertools.takewhile(names.__contains__, further):
            columns[name] = columns.get(name, []) + as_text(plain(cells_of(batch.raw, name))).fill_null("").to_pylist()
    return list(columns.values())


def _lines(path: str, file: DataFile, count: int) -> list[str]:
    lines = list(read_lines(path, file.format.encoding))
    if len(lines) < count or any(line.strip() for line in lines[count:]):
        raise InputError(f"--system {path} has {len(lines):,} lines, and {file.path} has {count:,} to translate.")
    return lines[:count]
