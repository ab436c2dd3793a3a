"""The scikit-learn estimators, which take arrays, frames and sparse matrices and call `fit`."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import validation
from sklearn.utils.multiclass import check_classification_targets

from refit_models.core.errors import InputError
from refit_models.gbdt.boosting.fit import fit
from refit_models.gbdt.boosting.warm_start import renumber
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.frames import InputColumns, find_categories, numbers_of, slot_name
from refit_models.gbdt.losses import sigmoid, softmax
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.explanations import Method, grouped_contributions
from refit_models.metrics.objectives import from_raw
from refit_models.slots import LabelledRows, SlotRows

Self = TypeVar("Self", bound="_BoostedTrees")

_DEFAULTS = {name: field.default for name, field in TreeConfig.model_fields.items()} | {"warm_start": False}
_NEW_SKLEARN = hasattr(validation, "validate_data")  # 1.6 renamed both things that depend on this
_ALLOW_GAPS = {"ensure_all_finite" if _NEW_SKLEARN else "force_all_finite": False}


class _BoostedTrees(BaseEstimator):
    """What the classifier and the regressor share: the settings, the checks of the input, and the saved form."""

    warm_start: bool
    threads: int | None
    ensemble_: Ensemble
    columns_: InputColumns

    def __init__(self, **settings: Any) -> None:
        if unknown := settings.keys() - _DEFAULTS.keys():
            raise TypeError(f"Unknown settings {sorted(unknown)}. The known ones are {', '.join(_DEFAULTS)}.")
        for name, value in (_DEFAULTS | settings).items():
            setattr(self, name, value)

    # scikit-learn and editors read the settings from the signature; TreeConfig is their one definition.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in _DEFAULTS.items()]
    )

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Trains on an array, a frame or a sparse matrix. `X_val` and `y_val` steer early stopping if given.

        Otherwise it holds out rows in turn, and keeps those together that have the same value in `groups`.
        """
        settings = {
            # A grid search hands over NumPy's scalars.
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
        }
        config = TreeConfig(**{name: settings[name] for name in TreeConfig.model_fields})
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if (X_val is None) != (y_val is None):
            raise InputError("Give both X_val and y_val, or neither.")
        parent = getattr(self, "ensemble_", None) if self.warm_start else None
        if parent is not None:  # the old trees stay usable with the new columns, should this fit fail
            self.columns_, new_ids = self.columns_.extended(X)
            parent = self.ensemble_ = renumber(parent, self.columns_.layout, new_ids)
        train = self._labelled(X, y, sample_weight, reset=parent is None)
        if config.monotone:
            config = config.model_copy(update={"monotone": {self._slot_of(k): v for k, v in config.monotone.items()}})
        held = None
        if X_val is not None:
            held = self._labelled(X_val, y_val, sample_weight_val, reset=False)
            if (train.weights is None) != (held.weights is None):
                train, held = (LabelledRows(r.slots, r.labels, _weights(r.weights, len(r))) for r in (train, held))
        if groups is not None:
            validation.check_consistent_length(train.labels, groups)
            keys = pd.factorize(np.asarray(groups).ravel())[0].astype(np.int64)
            train = dataclasses.replace(train, keys=keys)
            # Each validation row is a group of its own.
            held = held and dataclasses.replace(held, keys=len(keys) + np.arange(len(held)))
        classes = max(2, len(self.classes_)) if isinstance(self, ClassifierMixin) else 0
        self.ensemble_ = fit(config, train, held, classes=classes, parent=parent)
        return self

    def apply(self, X: Any) -> np.ndarray:
        """The leaf of each tree at which each row ends, as [rows, trees]."""
        rows = self._slots(X)
        return self.ensemble_.leaf_indices(rows, self.threads)

    def contributions(self, X: Any, *, method: Method = "saabas") -> np.ndarray:
        """[rows, outputs, columns + 1], which sum to the raw scores. The last is the baseline.

        `method="shap"` gives exact Shapley values.
        """
        rows = self._slots(X)
        return grouped_contributions(
            self.ensemble_, rows, self._feature_columns(), self.n_features_in_, self.threads, method
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain."""
        validation.check_is_fitted(self, "ensemble_")
        forest = self.ensemble_.forest
        gains = np.bincount(self._feature_columns()[forest.features], forest.gains, self.n_features_in_)
        return gains / (gains.sum() or 1)

    def save(self, folder: str | Path) -> None:
        """Writes plain arrays and JSON. A setting that is a Python function is left out."""
        validation.check_is_fitted(self, "ensemble_")
        settings = {
            name: np.asarray(value).tolist() for name, value in self.get_params().items() if not callable(value)
        }
        notes = {"estimator": type(self).__name__, "settings": settings, "columns": self.columns_.model_dump()}
        for name in vars(self).keys() & {"feature_names_in_", "classes_"}:
            notes[name] = [[np.asarray(value).tolist() for value in getattr(self, name)], getattr(self, name).dtype.str]
        self.ensemble_.save(folder, notes)

    @classmethod
    def load(cls: type[Self], folder: str | Path) -> Self:
        """The estimator that `save` wrote to the folder."""
        ensemble, notes = Ensemble.load_with_notes(folder)
        if notes.get("estimator") != cls.__name__:
            raise InputError(
                f"{folder} holds no {cls.__name__}. Load it with {notes.get('estimator', 'Ensemble')}.load."
            )
        model = cls(**notes["settings"])
        model.ensemble_, model.columns_ = ensemble, InputColumns(**notes["columns"])
        model.n_features_in_ = model.columns_.count
        for name in notes.keys() & {"feature_names_in_", "classes_"}:
            setattr(model, name, np.array(*notes[name]))
        return model

    def _slot_of(self, column: str) -> str:
        """For a key of `monotone`: a frame's column by its name, or any by its place."""
        names = list(getattr(self, "feature_names_in_", ()))
        place = names.index(column) if column in names else int(column) if column.isdecimal() else -1
        if place not in self.columns_.numbers:
            raise InputError(f"monotone names {column!r}, which is not a column of numbers in a frame or dense array.")
        return slot_name(place)

    def _feature_columns(self) -> np.ndarray:
        """For each feature of the ensemble, the place of the input column that it comes from."""
        features = self.ensemble_.features
        return features.ids if self.columns_.sparse else np.array(self.ensemble_.layout.names, int)[features.slots]

    def _labelled(self, x: Any, y: Any, weights: Any, reset: bool) -> LabelledRows:
        slots = self._slots(x, reset, fitting=True)
        labels = self._labels(y, reset)
        validation.check_consistent_length(slots.dense, labels)
        return LabelledRows(slots, labels, None if weights is None else _weights(weights, len(slots)))

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        """The checked labels as the learner takes them. With `reset`, a classifier learns its classes from them."""
        raise NotImplementedError

    def _slots(self, x: Any, reset: bool = False, fitting: bool = False) -> SlotRows:
        """The checked input as slots. With `reset`, the estimator learns its columns and categories from it."""
        if not fitting:
            validation.check_is_fitted(self, "ensemble_")
        check = validation.validate_data if _NEW_SKLEARN else BaseEstimator._validate_data
        categories = find_categories(x) if reset else self.columns_.categories
        if categories:
            if not isinstance(x, pd.DataFrame):
                raise InputError("The model has categorical columns, so it needs a pandas frame like the one in fit.")
            check(self, x, reset=reset, **({"skip_check_array": True} if _NEW_SKLEARN else {"cast_to_ndarray": False}))
            matrix = numbers_of(x.iloc[:, [i for i in range(x.shape[1]) if i not in categories]])
        else:
            if isinstance(x, pd.DataFrame) and any(dtype.kind == "O" for dtype in x.dtypes):
                x = pd.DataFrame(numbers_of(x), columns=x.columns)
            elif isinstance(x, np.ndarray) and x.dtype == object:
                x = np.where(pd.isna(x), np.nan, x)
            matrix = check(self, x, reset=reset, accept_sparse="csr", dtype=np.float32, **_ALLOW_GAPS)
        if reset:
            self.columns_ = InputColumns(
                count=self.n_features_in_, sparse=scipy.sparse.issparse(x), categories=categories
            )
        return self.columns_.slots(matrix, x)

    def _raw(self, x: Any) -> np.ndarray:
        rows = self._slots(x)
        return self.ensemble_.predict_raw(rows, self.threads).astype(np.float64)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags

    def _more_tags(self) -> dict[str, bool]:
        return {"allow_nan": True, "multioutput": isinstance(self, RegressorMixin)}


class BoostedTreesClassifier(ClassifierMixin, _BoostedTrees):
    """Boosted trees for two or more classes. It takes the settings of `TreeConfig`, and `warm_start`."""

    def decision_function(self, X: Any) -> np.ndarray:
        """The raw scores: the log-odds of `classes_[1]` as [rows], or a logit for each class as [rows, classes]."""
        scores = self._raw(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities as [rows, classes], in the order of `classes_`."""
        scores = self._raw(X).T
        if len(scores) > 1:
            return softmax(scores).T
        positive = sigmoid(scores[0])
        return np.stack([1 - positive, positive], 1) if len(self.classes_) > 1 else np.ones((len(positive), 1))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        y = validation.column_or_1d(y, warn=True)
        if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
            raise InputError("Input y contains NaN or infinity. Leave out the rows without a label.")
        check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y)
        labels = pd.Index(self.classes_).get_indexer(y).astype(np.int32)
        if (labels < 0).any():
            raise InputError(f"The label {y[labels < 0][0]!r} is not among the classes {self.classes_}. Leave it out.")
        return labels


class BoostedTreesRegressor(RegressorMixin, _BoostedTrees):
    """Boosted trees for one target or several. It takes the settings of `TreeConfig`, and `warm_start`."""

    def predict(self, X: Any) -> np.ndarray:
        """The predictions on the label's own scale, as [rows] or [rows, targets]."""
        raw = self._raw(X)
        scores = from_raw(self.ensemble_.link, raw)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        return validation.check_array(y, ensure_2d=False, dtype=np.float32, input_name="y")


def _weights(weights: Any, rows: int) -> np.ndarray:
    if weights is None or np.isscalar(weights):
        return np.full(rows, 1 if weights is None else weights, np.float32)
    return validation.check_array(weights, ensure_2d=False, dtype=np.float32, input_name="sample_weight")
