"""Charts as inline SVG. Their text stays text, which the browser sets in its own fonts; the page adds the titles."""

from __future__ import annotations

import functools
import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from refit_components.gate.evidence import Estimate
from refit_pipelines.registry.events import Version

BLUE, AMBER, VIOLET, GREY, GREEN, RED = "#2563eb", "#d97706", "#7c3aed", "#7b8494", "#15803d", "#dc2626"
MODEL_COLOURS = {"candidate": BLUE, "champion": AMBER, "anchor": VIOLET, "baseline": GREY}
SERIES_COLOURS = (BLUE, AMBER, VIOLET, GREEN, RED, GREY)

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "refit",
    "text.parse_math": False,  # a dollar sign is a dollar sign
    "text.usetex": False,
    "font.family": "DejaVu Sans",
    "font.size": 11.5,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
    "savefig.transparent": True,
    "axes.edgecolor": "#c9ced8",
    "axes.axisbelow": True,
    "grid.color": "#e9ecf1",
    "lines.linewidth": 2,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("major.size", 0), ("major.pad", 7))},
    **{f"{axis}tick.labelcolor": "#5b6474" for axis in "xy"},
}
_WIDTHS = {2: 490, 3: 316, 4: 232}  # in the page's pixels, by how many charts share a row
_MARKED_POINTS = 30
_LABEL_LENGTH = 12
_METADATA = ("Creator", "Date", "Format", "Type")


def _chart(draw: Callable[..., Axes]) -> Callable[..., Markup]:
    """Turns a function that draws on `Axes` into one that gives SVG in the page's style."""

    @functools.wraps(draw)
    def svg(*arguments: Any) -> Markup:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure: Any = draw(*arguments).figure
            figure.savefig(stream := io.StringIO(), format="svg", metadata=dict.fromkeys(_METADATA))
        text = stream.getvalue()
        # matplotlib has escaped the text. Its group ids would repeat from chart to chart.
        return Markup(re.sub(r'<g id="\w+"', "<g", text[text.index("<svg") :]))

    return svg


def _axes(width: int, height: int, left: int = 58) -> Axes:
    """Makes a figure of that size in pixels. Margins are fixed, as fitting them would draw everything twice."""
    right, top, bottom = 18, 10, 26
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height)
    # SVG has 72 points to the inch, so one point is one of the page's pixels.
    axes = Figure(figsize=(width / 72, height / 72)).add_axes(box)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(_tick)
    return axes


def _tick(value: float, _position: float) -> str:
    """Labels a tick, with k, M or G for large numbers."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 10 * size:
            return f"{value / size:.6g}{suffix}".replace("-", "−")
    return f"{round(value, 12) + 0:.6g}".replace("-", "−")


def _numbers(values: Sequence[Any]) -> np.ndarray:
    """The values as floats, with NaN, which leaves a gap, for whatever is no finite number."""
    numbers = np.array([value if isinstance(value, int | float) else np.nan for value in values], float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


@_chart
def intervals(estimates: Mapping[str, Estimate], from_zero: bool = False) -> Axes:
    """Draws each model's estimate and its interval, in a row of its own."""
    axes = _axes(_WIDTHS[2], 150, left=78)
    for row, (model, estimate) in enumerate(estimates.items()):
        colour = MODEL_COLOURS[model]
        ends = _numbers([estimate.low, estimate.high])
        axes.plot(ends, [row, row], color=colour, alpha=0.35, linewidth=8, solid_capstyle="butt")
        axes.plot(_numbers([estimate.value]), [row], "o", color=colour, markersize=8, markeredgecolor="white")
    if from_zero:
        axes.axvline(0, color="#1b2230", linewidth=1)
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set_ylim(len(estimates) - 0.4, -0.6)
    axes.margins(x=0.08)
    axes.grid(axis="x")
    return axes


@_chart
def across_versions(versions: Mapping[int, Version], metric: str, in_a_row: int = 3) -> Axes:
    """Draws a metric over the versions. The line joins the promoted ones, and a ring marks the last."""
    axes = _axes(_WIDTHS[in_a_row], 150, left=46)
    x, y = np.array(list(versions)), _numbers([version.metrics.get(metric) for version in versions.values()])
    passed = np.array([version.status == "promoted" for version in versions.values()])
    axes.plot(x[passed], y[passed], "o-", color=BLUE, markersize=5 if len(x) <= _MARKED_POINTS else 3)
    axes.plot(x[~passed], y[~passed], "x", color=RED, markersize=6, markeredgewidth=1.8)
    axes.plot(x[-1:], y[-1:], "o", color=BLUE if passed[-1] else RED, markersize=13, fillstyle="none")
    axes.xaxis.set_major_locator(MaxNLocator(9 - in_a_row, integer=True, steps=[1, 2, 5, 10]))
    axes.locator_params("y", nbins=5)
    axes.margins(x=0.06, y=0.14)
    axes.grid(axis="y")
    return axes


@_chart
def lines(x: Sequence[Any], series: Sequence[Sequence[Any]]) -> Axes:
    """Draws each series against `x`, which holds numbers or labels."""
    axes = _axes(_WIDTHS[2], 270)
    positions = _numbers(x)
    if any(isinstance(value, str) for value in x):
        positions, every = np.arange(len(x)), len(x) // 5 + 1
        axes.set_xticks(positions[::every], [str(value)[:_LABEL_LENGTH] for value in x[::every]])
    elif np.all(positions % 1 == 0):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    for index, values in enumerate(series):
        y, colour = _numbers(values), SERIES_COLOURS[index % len(SERIES_COLOURS)]
        known = ~np.isnan(y)
        axes.plot(positions[known], y[known], "o-" if len(x) <= _MARKED_POINTS else "-", color=colour, markersize=4.5)
    axes.margins(x=0.03, y=0.06)
    axes.grid(axis="y")
    return axes


@_chart
def calibration(x: Sequence[Any], series: Sequence[Sequence[Any]]) -> Axes:
    """Draws observed shares against predicted probabilities. A well calibrated model lies on the diagonal."""
    axes = _axes(_WIDTHS[2], 270)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle=(0, (4, 4)))
    for values, colour in zip(series, SERIES_COLOURS, strict=False):
        axes.plot(_numbers(x), _numbers(values), "o-", color=colour, markersize=5.5)
    axes.grid()
    return axes
