"""Settles the task and the classes from the labels that occur."""

from __future__ import annotations

from collections.abc import Collection

from refit_components.data.spec import Column, Task, are_counts_or_codes
from refit_components.runtime import progress
from refit_models.core.errors import InputError

MAX_CLASSES = 1000
_MOST_STEPS = 101  # of a scale, as from 0 to 100


def _listing(values: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(values)[:6])) + (", ..." if len(values) > 6 else "")


def settle_task(
    label: Column, task: Task | None, trained: set[str], held_out: set[str], rows: int
) -> tuple[Task, tuple[str, ...]]:
    """Returns the task, and its classes in order. Raises InputError for labels that no such model can learn.

    Args:
        label: The label's column.
        task: The job's or the champion's, if either has one.
        trained: The distinct labels of the training rows.
        held_out: Those of the eval rows.
        rows: The number of training rows.
    """
    if label.type not in ("number", "category"):
        raise InputError(f"The label {label.name!r} is a {label.type}; it must be a number or a category.")
    task = task or _inferred(label, trained, rows)
    if task == "regression":
        if label.type != "number":
            raise InputError(f"The label {label.name!r} holds text, which regression cannot learn; set model.task.")
        return task, ()

    if len(trained) > MAX_CLASSES:
        raise InputError(
            f"The label {label.name!r} has more than {MAX_CLASSES:,} classes, which is the limit. "
            "Check model.label, or set model.task to regression if it is a quantity."
        )
    if len(trained) < 2:
        raise InputError(f"The label {label.name!r} has one class in training, {_listing(trained)}; two are needed.")
    if task == "binary" and len(trained) > 2:
        raise InputError(
            f"The task is binary, but the label {label.name!r} holds {_listing(trained)}. "
            "Merge spellings with data.replace, or set model.task to multiclass."
        )
    if held_out and not held_out & trained:
        raise InputError(
            f"No eval label occurs in training: {label.name!r} holds {_listing(trained)} in train and "
            f"{_listing(held_out)} in eval. Map one spelling to the other with data.replace."
        )
    if unseen := held_out - trained:
        progress.warn(
            f"{label.name!r} holds {_listing(unseen)} in eval but not in training; those rows count as wrong."
        )
    return task, tuple(sorted(trained, key=float if label.type == "number" else str))


def _inferred(label: Column, values: set[str], rows: int) -> Task:
    """Infers the task: text and two numbers are classes, and other numbers a quantity, unless they could be either."""
    if label.type == "category":
        return "binary" if len(values) <= 2 else "multiclass"
    if len(values) == 2 or (len(values) == 1 and values <= {"0", "1"}):
        return "binary"
    if are_counts_or_codes(numbers := sorted(map(float, values)), rows):
        raise InputError(
            f"The label {label.name!r} holds the whole numbers {numbers[0]:g} to {numbers[-1]:g}. Set model.task to "
            "regression if they are counts or ratings, or to multiclass if they stand for classes."
        )
    return "regression"


def label_range(values: set[str], extremes: tuple[float, ...], rows: int) -> tuple[float | None, float | None]:
    """Returns the bounds of a regressor's answers, from the distinct labels that it learns and their extremes.

    A scale with few steps, such as ratings, has two ends. Any other quantity may grow, and only keeps its sign, or
    stays a share between 0 and 1.
    """
    if not extremes:
        return None, None
    least, greatest = extremes
    if len(values) <= min(_MOST_STEPS, rows / 20):
        return least, greatest
    return 0 if least >= 0 else None, 0 if greatest <= 0 else 1 if least >= 0 and greatest <= 1 else None
