"""Verdicts on spans. A span is one delivery of data, such as a day's files.

The champion scores each new span, and `Standard` compares the result with what is usual. A span that surprises it is
*unusual*: a holiday is, and next year's model needs it. It is *spoilt*, and left out, only if learning it does `Harm`,
or if it is plainly broken.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from refit_components.gate.findings import shown
from refit_models.core.config import Config, optional


class Agreement(Config):
    """How well a model's answers go with the labels of some rows. `validation.agreement` has the definition."""

    rows: int
    value: float | None
    """From -1 to 1, and 0 for shuffled labels. None where no two labels differ."""
    standard_error: float = 0
    varied: float = 0
    """The share of pairs of rows whose labels differ."""
    miss: float | None = None
    """For a regressor, the mean absolute error."""
    miss_standard_error: float = 0
    squared_miss: float | None = None
    """And the mean squared error, which shows a few wild labels."""
    squared_miss_standard_error: float = 0
    shares: dict[str, float] = Field(default_factory=dict)
    """For a classifier, each class's share of the labels."""
    known: dict[str, float] = Field(default_factory=dict)
    """For each column of ids, categories or words, the share of the rows' values that the model knows."""


class Harm(Config):
    """What learning a span does to a small model's loss on trusted rows. `validation.harm` has the test."""

    ratio: float
    """Of the RMSE or the log loss with the span, to that without it."""
    standard_errors: float
    """By how many the two differ."""

    @property
    def is_harmful(self) -> bool:
        """A few wild labels spoil only their neighbours, who are too few for any harm to be significant."""
        return self.ratio > (_HARMFUL if self.standard_errors > 3 else _RUINOUS)


class SpanVerdict(Config):
    """What a run made of a span. Data without spans gets one verdict, on its new rows."""

    name: str
    """The span's date or number; empty for data without spans."""
    digest: str
    """Of its files and of how they are read. A verdict holds while this stays the same."""
    verdict: Literal["good", "unusual", "spoilt", "empty", "repeat", "unreadable"]
    reason: str = ""
    used: bool = True
    """Whether it is among the examples. A spoilt one that is gets the candidate rejected, for a person to decide."""
    agreement: Agreement | None = None
    """The champion's, where it could score the span."""
    surprise: str | None = optional()
    """How it surprised the champion, if it did."""
    harm: Harm | None = optional()
    """Measured only after a surprise."""

    @property
    def subject(self) -> str:
        """The start of a sentence about it."""
        return f"In the span {self.name}" if self.name else "In the new rows"

    def spoilt(self, reason: str) -> SpanVerdict:
        return self.model_copy(update={"verdict": "spoilt", "reason": reason, "harm": None})

    def surprising(self, surprise: str, harm: Harm | None, collapsed: bool = False) -> SpanVerdict:
        """The verdict on a span that surprised the champion. Harm decides; without a measure of it, a collapse does."""
        span = self.model_copy(update={"harm": harm, "surprise": surprise})
        if harm and harm.is_harmful:
            return span.left_out(
                "spoilt", f"{surprise}, and learning it raises the loss on earlier rows by {harm.ratio - 1:.0%}"
            )
        if collapsed and not harm:
            return span.left_out("spoilt", surprise)
        return span.model_copy(update={"verdict": "unusual", "reason": surprise, "used": True})

    def left_out(self, verdict: str, reason: str) -> SpanVerdict:
        return self.model_copy(update={"verdict": verdict, "reason": reason, "used": False})


KEPT = 3
"""How many spans make the standard."""
_FEW_KNOWN, _MANY_KNOWN, _NONE_KNOWN = 0.2, 0.4, 0.02  # shares of a column's ids that the champion has seen
_HARMFUL, _RUINOUS = 1.07, 1.5  # ratios of losses
_RISE = 1.15  # the ratio of mean misses that is a surprise
_SHIFT = 0.6  # the ratio of a class's two shares, the smaller to the larger
_CHANCE = 0.1  # an agreement below this is no better than guessing
_Measure = Callable[[Agreement], tuple[float | None, float]]  # a value and its standard error


@dataclass(frozen=True)
class Standard:
    """The agreement that a span should reach.

    It is the least that the models in service reached on the last few spans, so gradual drift lowers the bar along with
    it. Before there are any, it is the champion's agreement on its own reference rows.

    Each test takes a factor by which the span must be worse, and by how many standard `errors` it must differ.
    """

    usual: Sequence[Agreement]
    """Empty for a champion that has neither earlier spans nor reference rows."""
    from_spans: bool

    def why_broken(self, found: Agreement, needed: Sequence[str]) -> str | None:
        """Why the rows cannot be right, whatever they teach. The model is lost without the `needed` columns' ids."""
        return self._unknown_ids(found, needed) or self._one_label(found) or self._noise(found)

    def why_collapsed(self, found: Agreement) -> str | None:
        """Why the rows are a great surprise, if they are. That stands for harm where harm cannot be measured."""
        return (
            self._missed(found, 2, errors=3)
            or self._missed_wildly(found, 2, errors=4)
            or self._disagrees(found, 0.5, errors=3)
        )

    def why_unusual(self, found: Agreement) -> str | None:
        """Why the rows are unusual, if they are: a change that could be a fault, and could as well be drift."""
        return (
            self._disagrees(found, 0.93, errors=2.5)
            or self._missed(found, _RISE, errors=2.5)
            or self._missed_wildly(found, 1.3, errors=3)
            or self._missed_wildly(found, 3, errors=0)  # one wild label is never significant
            or self._shifted(found)
        )

    def _noise(self, found: Agreement) -> str | None:
        """A small span of shuffled labels does little harm, and yet nobody wants it learnt."""
        if not self.usual and found.value is not None and found.value + 2 * found.standard_error < _CHANCE:
            return f"the champion's answers have nothing to do with the labels (agreement {found.value:.2f})"
        if found.miss is not None and not self._missed(found, _RISE, errors=3):
            return None  # the labels lie close together, as a calm week's temperatures do
        return self._disagrees(found, 0.25, errors=3)

    def _disagrees(self, found: Agreement, share: float, errors: float) -> str | None:
        least = min((one for one in self.usual if one.value is not None), key=lambda one: one.value or 0, default=None)
        if least is None or least.value is None or least.value < _CHANCE or found.value is None:
            return None
        noise = math.hypot(found.standard_error, least.standard_error)
        if found.value < share * least.value and least.value - found.value > errors * noise:
            return (
                f"the champion's answers {'go against' if found.value < -_CHANCE else 'agree less with'} the labels "
                f"(agreement {found.value:.2f}, where {least.value:.2f} is usual)"
            )
        return None

    def _missed(self, found: Agreement, factor: float, errors: float) -> str | None:
        if risen := self._risen(found, lambda one: (one.miss, one.miss_standard_error), factor, errors):
            return "the champion misses the labels by {} on average, where {} is usual".format(*map(shown, risen))
        return None

    def _missed_wildly(self, found: Agreement, factor: float, errors: float) -> str | None:
        risen = self._risen(found, lambda one: (one.squared_miss, one.squared_miss_standard_error), factor**2, errors)
        return risen and "the champion's RMSE is {}, where {} is usual".format(*(shown(one**0.5) for one in risen))

    def _risen(self, found: Agreement, measure: _Measure, factor: float, errors: float) -> tuple[float, float] | None:
        """The value and the greatest usual one, if it is significantly over `factor` times that."""
        value, error = measure(found)
        most, usual_error = max(map(measure, self.usual), key=lambda pair: pair[0] or 0, default=(None, 0))
        if value is None or most is None:
            return None
        significant = value - most > errors * math.hypot(error, usual_error)
        return (value, most) if significant and value > factor * most else None

    def _shifted(self, found: Agreement) -> str | None:
        for name, share in found.shares.items():
            earlier = [one for one in self.usual if name in one.shares]
            if not earlier:
                continue
            usual = [one.shares[name] for one in earlier]
            nearest = min(max(share, min(usual)), max(usual))
            low, high = sorted((share, nearest))
            noise = math.sqrt(high * (1 - high) * (1 / found.rows + 1 / earlier[-1].rows))
            if low < _SHIFT * high and high - low > 4 * noise:
                return f"{share:.1%} of the labels are {name!r}, where {nearest:.1%} is usual"
        return None

    def _one_label(self, found: Agreement) -> str | None:
        usual = min((one.varied for one in self.usual), default=0)
        if usual * found.rows >= 30 and found.varied < usual / 5:
            return "nearly all the rows have the same label"
        return None

    def _unknown_ids(self, found: Agreement, needed: Sequence[str]) -> str | None:
        """Only earlier spans tell whether another column, such as a session's id, is new every day."""
        for name, share in found.known.items():
            usual = [one.known[name] for one in self.usual if name in one.known]
            if usual and (self.from_spans or name in needed):
                if share < _FEW_KNOWN and min(usual) >= _MANY_KNOWN:
                    return f"the champion knows {share:.0%} of the values of {name!r}, where {min(usual):.0%} is usual"
            elif name in needed and share < _NONE_KNOWN:
                return f"the champion knows {share:.0%} of the values of {name!r}"
        return None
