"""Judges classifiers and regressors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from refit_components.data.examples import typed
from refit_components.evaluation.kind_evaluator import ContractChange, Findings, KindEvaluator, ScoreFn, Scores
from refit_components.figures import ReportFigure
from refit_components.kinds.tabular.config import TabularConfig
from refit_components.kinds.tabular.labels import class_indices, positive_index, row_weights
from refit_components.kinds.tabular.predict import predict
from refit_components.plan import JobEdits
from refit_components.stored_model import StoredModel
from refit_models.errors import InputError
from refit_models.metrics import supervised
from refit_models.metrics.resampling import Metric, Totals


class TabularEvaluator(KindEvaluator[TabularConfig]):
    @property
    def baseline_name(self) -> str:  # type: ignore[override]
        return "the class priors" if self.candidate.plan.classes else "the mean"

    def metrics(self) -> list[Metric]:
        return [supervised.METRICS[name] for name in self.config.metrics(self.candidate.plan.table.task)]

    def scorer(self, model: StoredModel) -> ScoreFn:
        plan = model.plan
        if plan.table.label != self.config.label or bool(plan.classes) != bool(self.candidate.plan.classes):
            raise InputError("it was trained for another label or task")
        if lacking := [name for name in plan.table.features if name not in self.spec]:
            raise InputError(f"it needs the column {lacking[0]!r} as it was")

        signature = model.module.signatures["from_columns"]

        def score(table: pa.Table) -> Scores:
            outputs = predict(signature, plan.features, typed(table, plan.features))
            if not plan.classes:
                return self._regression(table, outputs["prediction"][:, 0])
            chosen = class_indices(pa.array(outputs["prediction"][:, 0], pa.string()), plan.classes)
            return self._classification(table, plan.classes, outputs["probabilities"], chosen)

        return score

    def baseline(self) -> ScoreFn:
        classes = self.candidate.plan.classes
        sums, total = np.zeros(len(classes) or 1), 0.0
        # Reference rows, and a file that `refit evaluate` scores, come without training rows.
        for split in ("train", "validation") if self.examples.files("train") else ("eval",):
            for table in self.examples.tables(split, self.columns()):
                labels, weights = table[self.config.label].combine_chunks(), row_weights(table, self.config)
                if classes:
                    sums += np.bincount(class_indices(labels, classes) + 1, weights, len(classes) + 1)[1:]
                else:
                    sums += weights @ np.where(weights > 0, labels.to_numpy(False), 0)
                total += weights.sum()

        def score(table: pa.Table) -> Scores:
            constant = np.tile(sums / total, (len(table), 1))
            if not classes:
                return self._regression(table, constant[:, 0])
            return self._classification(table, classes, constant, constant.argmax(1))

        return score

    def _regression(self, table: pa.Table, predictions: np.ndarray) -> Scores:
        weights = row_weights(table, self.config)
        labels = np.where(weights > 0, table[self.config.label].to_numpy(), 0)
        return Scores(supervised.regression_sums(labels, predictions, weights))

    def _classification(
        self, table: pa.Table, classes: Sequence[str], probabilities: np.ndarray, chosen: np.ndarray
    ) -> Scores:
        """`classes` are the scored model's own, which may not be the candidate's."""
        cells, weights = table[self.config.label].combine_chunks(), row_weights(table, self.config)
        labels = class_indices(cells, classes)
        probabilities = np.pad(probabilities, ((0, 0), (0, 1)))  # index -1: a class that the model does not know
        sums = supervised.class_sums(probabilities[np.arange(len(table)), labels], chosen == labels, weights)
        today = self.candidate.plan.classes
        if len(today) != 2:
            return Scores(sums | supervised.calibration_sums(probabilities.max(1), chosen == labels, weights))
        name = today[positive_index(self.config, today)]
        column = classes.index(name) if name in classes else -1
        positive, scores = class_indices(cells, [name]) == 0, probabilities[:, column]
        sums |= supervised.binary_sums(positive, scores, chosen == column, weights)
        return Scores(sums | supervised.calibration_sums(scores, positive, weights))

    def contract_changes(self, champion: StoredModel, edits: JobEdits) -> Iterator[ContractChange]:
        yield from super().contract_changes(champion, edits)
        before, now = champion.plan.classes, self.candidate.plan.classes
        if (label := champion.plan.table.label) != self.config.label:
            yield ContractChange(f"The output changes meaning: it is {self.config.label!r}, and was {label!r}.", True)
        elif set(before) != set(now):
            changes = [f"loses {name!r}" for name in before if name not in now]
            changes += [f"gains {name!r}" for name in now if name not in before]
            listed = ", ".join(changes[:6]) + (", ..." if len(changes) > 6 else "")
            asked = edits.retargeted or "data.where" in edits.keys
            yield ContractChange(f"The classes change, and the outputs with them: the model {listed}.", asked)
        elif len(now) == 2 and isinstance(champion.config, TabularConfig):
            was, positive = before[positive_index(champion.config, before)], now[positive_index(self.config, now)]
            if was != positive:
                meaning = f"`logistic` is now the probability of {positive!r}, and was that of {was!r}"
                yield ContractChange(f"The output changes meaning: {meaning}.", True)

    def findings(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Findings:
        classes = self.candidate.plan.classes
        if not classes:
            return Findings()
        weight, expected, observed = (
            totals["candidate"][f"bin_{name}"][0] for name in ("weight", "expected", "observed")
        )
        used = weight > 0
        subject = repr(classes[positive_index(self.config, classes)]) if len(classes) == 2 else "the predicted class"
        calibration = ReportFigure(
            title="Calibration",
            form="calibration",
            columns={
                "predicted": (expected[used] / weight[used]).tolist(),
                "observed": (observed[used] / weight[used]).tolist(),
            },
            caption=f"The probability given to {subject}, against how often it was right.",
        )
        return Findings(figures=(calibration,))
