"""Judges translators by sacreBLEU."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from refit_components.data.spec import Column
from refit_components.evaluation.kind_evaluator import Findings, KindEvaluator, ScoreFn, Scores
from refit_components.figures import ReportFigure
from refit_components.kinds.transformer.config import TranslationConfig
from refit_components.kinds.transformer.predict import signature_of
from refit_components.stored_model import StoredModel
from refit_models.metrics.resampling import Metric, Totals
from refit_models.transformer import scores
from refit_models.transformer.config import BleuTokenizer
from refit_models.transformer.inference.translator import translate_with

_SHOWN = 10  # sentences in the report


class TranslationEvaluator(KindEvaluator[TranslationConfig]):
    baseline_name = "copying the source"

    def columns(self) -> list[Column]:
        """The source, then each reference: the target, and TARGET_2 onward for further reference files."""
        further = (f"{self.config.target}_{number}" for number in itertools.count(2))
        return super().columns() + [self.spec[name] for name in itertools.takewhile(self.spec.__contains__, further)]

    def metrics(self) -> list[Metric]:
        tokenizer = self.config.bleu_tokenizer
        return [Metric(name, True, functools.partial(_score, name, tokenizer)) for name in self.config.metrics()]

    def scorer(self, model: StoredModel) -> ScoreFn:
        signature, sacrebleu = signature_of(model), scores.Scorer(self.config.bleu_tokenizer)

        def score(table: pa.Table) -> Scores:
            sources, *references = self._texts(table)
            translations, cut = translate_with(signature, sources)
            counts = sacrebleu.statistics(translations, references)
            outputs = {"translation": translations, "chrf": [sacrebleu.score("chrf", row) for row in counts]}
            if model.path == self.candidate.path:
                outputs |= {"source": sources, "reference": references[0]}
            return Scores({"counts": counts, "cut": cut}, outputs=pa.table(outputs))

        return score

    def baseline(self) -> ScoreFn:
        sacrebleu = scores.Scorer(self.config.bleu_tokenizer)

        def score(table: pa.Table) -> Scores:
            sources, *references = self._texts(table)
            return Scores({"counts": sacrebleu.statistics(sources, references)})

        return score

    def _texts(self, table: pa.Table) -> list[list[str]]:
        return [table[column.name].fill_null("").to_pylist() for column in self.columns()]

    def findings(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Findings:
        signatures = scores.Scorer(self.config.bleu_tokenizer).signatures(references=len(self.columns()) - 1)
        cut = int(totals["candidate"]["cut"].sum())
        warning = f"{cut:,} eval sentence(s) are longer than model.max_length, and were translated only that far."
        return Findings(
            facts={f"{name}_signature": signature for name, signature in signatures.items()},
            figures=(_most_changed(outputs()) if "champion" in totals else _first_translations(outputs()),),
            warnings=(warning,) if cut else (),
        )


def _score(name: str, tokenizer: BleuTokenizer, totals: Totals) -> np.ndarray:
    sacrebleu = scores.Scorer(tokenizer)
    return np.array([sacrebleu.score(name, sample) for sample in totals["counts"]])


def _first_translations(outputs: Iterator[pa.Table]) -> ReportFigure:
    table = next(outputs).slice(0, _SHOWN)
    columns = {name: table[f"candidate.{name}"].to_pylist() for name in ("source", "translation", "reference")}
    return ReportFigure(
        title="Sample translations", form="table", columns=columns, caption="The first sentences of eval."
    )


def _most_changed(outputs: Iterator[pa.Table]) -> ReportFigure:
    def largest(table: pa.Table) -> list[dict]:
        change = table["candidate.chrf"].to_numpy() - table["champion.chrf"].to_numpy()
        return table.append_column("change", pa.array(change)).take(np.argsort(-abs(change))[:_SHOWN]).to_pylist()

    rows = heapq.nlargest(_SHOWN, itertools.chain(*map(largest, outputs)), key=lambda row: abs(row["change"]))
    shown = {
        "source": "candidate.source",
        "champion": "champion.translation",
        "candidate": "candidate.translation",
        "reference": "candidate.reference",
    }
    return ReportFigure(
        title="The translations that changed most",
        form="table",
        columns={title: [row[name] for row in rows] for title, name in shown.items()}
        | {"chrF change": [round(row["change"], 1) for row in rows]},
        caption="By the sentence's chrF. A positive change favours the candidate.",
    )
