"""What the report shows of a tree model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refit_components.figures import ReportFigure

_MOST_POINTS = 200
_MOST_BARS = 20


def learning_curve(curve: Sequence[tuple[int, float, float | None]], loss: str) -> ReportFigure:
    places = np.unique(np.linspace(0, len(curve) - 1, _MOST_POINTS).round().astype(int))
    rounds, train, validation = map(list, zip(*(curve[place] for place in places), strict=True))
    columns = {"round": rounds, "train": train} | ({} if None in validation else {"validation": validation})
    return ReportFigure(
        title="Learning curve", form="lines", columns=columns, caption=f"The mean {loss} after each round."
    )


def blend(members: Sequence[Mapping[str, Any]]) -> ReportFigure:
    names = ("share", "max_depth", "oblivious", "l2", "random_thresholds", "category_penalty")
    columns = {name: [member.get(name) for member in members] for name in names}
    return ReportFigure(
        title="Blend",
        form="table",
        columns=columns | {"oblivious": ["yes" if member["oblivious"] else "no" for member in members]},
        caption="The model is the weighted mean of these ensembles. The learning curve is that of the first one tried.",
    )


def importances(gains: Mapping[str, float]) -> ReportFigure:
    names, total = list(gains)[:_MOST_BARS], sum(gains.values())
    return ReportFigure(
        title="Feature importance",
        form="bars",
        columns={"feature": [*names], "share of gain": [gains[name] / total for name in names]},
        caption=f"How much of the fall in training loss came from splits on each feature. The trees use {len(gains)}.",
    )
