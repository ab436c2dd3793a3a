"""Judges classifiers and regressors: their metrics, their baselines, and the figures that the report shows of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from refit_components.evaluation.kind_evaluator import Details, KindEvaluator, ScoreFn, Scores
from refit_components.figures import ReportFigure
from refit_components.gate.evidence import ContractChange, JobEdits
from refit_components.kinds.tabular.config import CUSTOM_LOSS, TabularConfig
from refit_components.kinds.tabular.labels import class_indices, positive_index, row_weights
from refit_components.kinds.tabular.predict import predict
from refit_components.kinds.tabular.threshold import threshold_of
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.core.objectives import Objective
from refit_models.metrics import objectives, supervised
from refit_models.metrics.resampling import Metric, Totals
from refit_models.metrics.supervised import DecisionCurve

_ROWS_FOR_THE_CONSTANT = 500_000


class TabularEvaluator(KindEvaluator[TabularConfig]):
    """Scores each row. The baseline is the class priors, or for a regression the best constant."""

    @property
    def baseline_name(self) -> str:  # type: ignore[override]
        if self.candidate.plan.classes:
            return "the class priors"
        return "the best constant" if self.config.primary_metric("regression") == CUSTOM_LOSS else self._aim.estimate

    @property
    def _aim(self) -> Objective:
        """The objective whose metric is a regression's primary one."""
        usual = {"rmse": Objective(), "mae": Objective("absolute")}
        return usual.get(self.config.primary_metric("regression"), self.config.objective)

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float:
        """A regression's baseline, from training rows."""
        return objectives.best_constant(self._aim, labels, weights)

    def own_losses(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each row's loss in a regression, by the job's own."""
        objectives.check_labels(self.config.objective, labels)
        return objectives.row_losses(self.config.objective, labels, predictions)

    def own_class_losses(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray | None:
        """The same for the candidate's classes, if the job has a loss besides log loss."""
        return None

    def metrics(self) -> list[Metric]:
        return [supervised.METRICS[name] for name in self.config.metrics(self.candidate.plan.table.task)]

    def scorer(self, model: StoredModel) -> ScoreFn:
        plan = model.plan
        if plan.table.label != self.config.label or bool(plan.classes) != bool(self.candidate.plan.classes):
            raise InputError("it was trained for another label or task")
        if lacking := [name for name in plan.table.features if name not in self.spec]:
            raise InputError(f"it needs the column {', '.join(map(repr, lacking))} as it was")

        def score(table: pa.Table) -> Scores:
            outputs = predict(model, table)
            if not plan.classes:
                return self._regression(table, outputs["prediction"][:, 0])
            chosen = class_indices(pa.array(outputs["prediction"][:, 0], pa.string()), plan.classes)
            return self._classification(table, plan.classes, outputs["probabilities"], chosen)

        return score

    def baseline(self) -> ScoreFn:
        classes = self.candidate.plan.classes
        if not classes:
            constant = self._regression_baseline()
            return lambda table: self._regression(table, np.full(len(table), constant))
        sums = sum(
            np.bincount(class_indices(labels, classes) + 1, weights, len(classes) + 1)
            for labels, weights in self._training_labels()
        )
        priors = np.asarray(sums)[1:] / np.sum(sums)

        def score(table: pa.Table) -> Scores:
            return self._classification(
                table, classes, np.tile(priors, (len(table), 1)), np.full(len(table), priors.argmax())
            )

        return score

    def _training_labels(self) -> Iterator[tuple[pa.Array, np.ndarray]]:
        """With their weights. Reference rows, and a file that `refit evaluate` scores, come without training rows."""
        for split in ("train", "validation") if self.examples.files("train") else ("eval",):
            for table in self.examples.tables(split, self.columns()):
                yield table[self.config.label].combine_chunks(), row_weights(table, self.config)

    def _regression_baseline(self) -> float:
        """The mean is that of all the rows, and any other constant that of an even sample."""
        step, is_mean = self.spec.rows.get("train", 0) // _ROWS_FOR_THE_CONSTANT + 1, self.baseline_name == "the mean"
        parts: list[np.typing.ArrayLike] = []
        for cells, weights in self._training_labels():
            labels, weights = cells.to_numpy(False)[weights > 0], weights[weights > 0]
            if is_mean and len(labels):
                parts.append([[np.average(labels, weights=weights)], [weights.sum()]])
            else:
                parts.append([labels[::step], weights[::step]])
        labels, weights = np.hstack(parts)
        return self.best_constant(labels, weights) if len(labels) else np.nan

    def _regression(self, table: pa.Table, predictions: np.ndarray) -> Scores:
        weights = row_weights(table, self.config)
        labels = np.where(weights > 0, table[self.config.label].to_numpy(), 1)  # a label that every loss takes
        sums = supervised.regression_sums(labels, predictions, weights)
        return Scores(sums | {"own_loss": weights * self.own_losses(labels, predictions)})

    def _classification(
        self, table: pa.Table, classes: Sequence[str], probabilities: np.ndarray, chosen: np.ndarray
    ) -> Scores:
        """`classes` are the scored model's own, which may not be the candidate's."""
        cells, weights = table[self.config.label].combine_chunks(), row_weights(table, self.config)
        labels = class_indices(cells, classes)
        probabilities = np.pad(probabilities, ((0, 0), (0, 1)))  # index -1: a class that the model does not know
        sums = supervised.class_sums(probabilities[np.arange(len(table)), labels], chosen == labels, weights)
        today = self.candidate.plan.classes
        known, columns = class_indices(cells, today), class_indices(pa.array(today), classes)
        if (own := self.own_class_losses(np.maximum(known, 0), probabilities[:, columns])) is not None:
            sums["own_loss"] = weights * (known >= 0) * own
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
            yield ContractChange(
                message=f"The output changes meaning: it is {self.config.label!r}, and was {label!r}.", asked=True
            )
        elif set(before) != set(now):
            changes = [f"loses {name!r}" for name in before if name not in now]
            changes += [f"gains {name!r}" for name in now if name not in before]
            listed = ", ".join(changes[:6]) + (", ..." if len(changes) > 6 else "")
            message = f"The classes change, and the outputs with them: the model {listed}."
            asked = edits.retargeted or "data.where" in edits.keys
            yield ContractChange(message=message, asked=asked, gains_a_class=bool(set(now) - set(before)))
        elif not now and isinstance(champion.config, TabularConfig):
            if (was := champion.config.estimate) != self.config.estimate:
                yield ContractChange(
                    message=f"The output changes meaning: it is {self.config.estimate}, and was {was}.", asked=True
                )
        elif len(now) == 2 and isinstance(champion.config, TabularConfig):
            was, positive = before[positive_index(champion.config, before)], now[positive_index(self.config, now)]
            if was != positive:
                meaning = f"`logistic` is now the probability of {positive!r}, and was that of {was!r}"
                yield ContractChange(message=f"The output changes meaning: {meaning}.", asked=True)

    def details(self, totals: Mapping[str, Totals], outputs: Callable[[], Iterator[pa.Table]]) -> Details:
        classes = self.candidate.plan.classes
        if not classes:
            return Details()
        own = totals["candidate"]
        if len(classes) > 2:
            return Details(figures=(calibration(own, "the predicted class"),))
        positive = classes[positive_index(self.config, classes)]
        trained = self.candidate.config  # its threshold is the one in the graph
        threshold = threshold_of(self.candidate, trained) if isinstance(trained, TabularConfig) else 0.5
        shown = [calibration(own, repr(positive))]
        if own["positives"].sum():
            curves = {m: supervised.decision_curve(totals[m]) for m in ("candidate", "champion") if m in totals}
            shown += precision_recall(curves, positive), thresholds(own, positive, threshold)
        return Details({"positive_class": positive, "threshold": float(f"{threshold:.4g}")}, tuple(shown))


_RECALLS = np.linspace(0, 1, 101)[1:]
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def calibration(totals: Totals, subject: str) -> ReportFigure:
    weight, expected, observed = (totals[f"bin_{name}"][0] for name in ("weight", "expected", "observed"))
    used = weight > 0
    return ReportFigure(
        title="Calibration",
        form="calibration",
        columns={
            "predicted": (expected[used] / weight[used]).tolist(),
            "observed": (observed[used] / weight[used]).tolist(),
        },
        caption=f"The probability given to {subject}, against how often it was right.",
    )


def precision_recall(curves: dict[str, DecisionCurve], positive: str) -> ReportFigure:
    """`curves` are by model."""
    columns = {
        model: curve.precision[np.searchsorted(curve.recall, _RECALLS - 1e-9)].tolist()
        for model, curve in curves.items()
    }
    return ReportFigure(
        title="Precision and recall",
        form="lines",
        columns={"recall": _RECALLS.tolist(), **columns},
        caption=f"The precision for {positive!r} at each recall.",
    )


def thresholds(totals: Totals, positive: str, in_use: float) -> ReportFigure:
    curve = supervised.decision_curve(totals)
    flagged, found, weight, positives = (totals[name][0, 0] for name in ("flagged", "found", "weight", "positives"))
    sums = {in_use: (flagged, found)}  # exact, where the curve's scores are binned
    for threshold in _THRESHOLDS:
        if count := int((curve.scores > threshold).sum()):
            sums.setdefault(threshold, (curve.flagged[count - 1], curve.found[count - 1]))
    rows = [(threshold, *map(float, pair)) for threshold, pair in sorted(sums.items())]
    return ReportFigure(
        title="Thresholds",
        form="table",
        columns={
            "threshold": [threshold for threshold, _, _ in rows],
            "share flagged": [flagged / weight for _, flagged, _ in rows],
            "precision": [found / flagged if flagged else None for _, flagged, found in rows],
            "recall": [found / positives for _, _, found in rows],
            "in use": ["yes" if threshold == in_use else "" for threshold, _, _ in rows],
        },
        caption=f"What the candidate would do on eval if it predicted {positive!r} above each probability.",
    )
