"""Every reason that a verdict can give.

A rule yields a `Finding`: a code, with the numbers that led to it. Programs go by the code. The tables here turn it
into a sentence and a remedy for people.
"""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import Field

from refit_models.core.config import Config

ACCEPT = "If this change is real, `refit promote JOB --version {version} --reason TEXT` accepts it."
"""The remedy where a fault and a real change look alike, so that only a person can tell."""


@dataclass(frozen=True)
class Reason:
    """How to word the findings that have one code. The sentence's fields are a finding's numbers and words."""

    sentence: str
    remedy: str = ""
    blames_data: bool = False
    """Whether tonight's new rows must be the cause, so that their span is suspect."""


_ON_REFERENCE_ROWS = (
    "On the champion's reference rows, {metric} is {candidate} against the champion's {champion} and the baseline's "
    "{baseline}"
)
_RUN_FIRST = "If this change is real, run the job without --no-promote, and accept its version."
_WAIT = "Nothing needs doing: the champion serves on, and the next run tries again."
_MEET_THE_LIMIT = "Improve the model, or change the limit in the job's `gate`."

REJECTIONS = {
    # The state of the registry, at the moment when the version is logged.
    "overtaken": Reason(
        "Version {in_service} went into service during this run; --force compares with it.",
        "Run the job again with --force.",
    ),
    "champion_not_given": Reason(
        "It was not compared with version {in_service}, which is in service. Give the Evaluator the `model` of a "
        "ChampionResolver, and turn TFX's cache off.",
        "Mend the pipeline, and run it again.",
    ),
    "on_hold": Reason(
        "It passed the gate, but promotions are on hold{why}; see `refit resume` and `refit promote`.",
        "`refit resume JOB` ends the hold, and `refit promote` serves this version.",
    ),
    "rolled_back": Reason(
        "It has the data and settings of version {withdrawn}, which was rolled back.",
        "Deliver new data, or change the job.",
    ),
    # The exported model.
    "unservable": Reason("TensorFlow Serving could not serve it: {fault}.", "Mend the job, and run it again."),
    "contract_changed": Reason("{change} The job did not ask for that.", ACCEPT),
    "class_gained": Reason("{change} The job did not ask for that.", ACCEPT, blames_data=True),
    # Tonight's data.
    "check_failed": Reason("{message}", "Mend the data, or take {check} out of checks.fail_on."),
    "leak": Reason("{message}", ACCEPT, blames_data=True),
    "labels_changed": Reason(
        "Known rows changed their label: {share:.0%} of the {known:,} that were checked had another one in the "
        "champion's data.",
        ACCEPT,
        blames_data=True,
    ),
    "class_relabelled": Reason(
        "Known rows changed their label: {share:.0%} of the {known:,} that were checked had another one in the "
        "champion's data, among them {worst_class:.0%} of one class.",
        ACCEPT,
        blames_data=True,
    ),
    "span_spoilt": Reason("{subject}, {reason}.", ACCEPT, blames_data=True),
    "eval_in_training": Reason(
        "{share:.0%} of the rows of data.eval are in the training files too.", ACCEPT, blames_data=True
    ),
    "nothing_new": Reason(
        "All that is new was left out, so the candidate has only lost rows to the window.",
        "Mend the span that was left out, or bring it back with `refit accept`.",
    ),
    # The champion's reference rows, which tonight's data cannot have spoilt.
    "reference_collapsed": Reason(
        _ON_REFERENCE_ROWS + ": it has lost most of the champion's lead.", ACCEPT, blames_data=True
    ),
    "reference_worse": Reason(
        _ON_REFERENCE_ROWS + ": significantly worse, and not by drift alone.", ACCEPT, blames_data=True
    ),
    "sign_of_a_fault": Reason("{message}", ACCEPT, blames_data=True),
    # Failing closed: there is no fair comparison.
    "champion_not_compared": Reason("The champion could not be compared{unasked}: {reason}.", ACCEPT),
    "eval_shrank": Reason(
        "eval is too small to compare with the champion: it has {rows:,} rows, where that had {before:,}.", ACCEPT
    ),
    "eval_too_small": Reason(
        "eval is too small to compare with the champion: it has {keys} distinct keys, and {least} are the least. "
        "Give more data.",
        "Give more data.",
    ),
    # Tonight's `eval`.
    "not_finite": Reason(
        "The candidate's {metric} is not finite.", "Check the labels, the loss and the learning rate."
    ),
    "worse": Reason("{metric} {candidate} against the {model}'s {other}: significantly worse.", _WAIT),
    "no_better_than_baseline": Reason(
        "{metric} {candidate} against {baseline} for {name}: no better than that baseline.",
        "Check the labels, and that the features say something about them.",
    ),
    "champion_collapsed": Reason(
        "The champion is now no better than {name}, and the candidate is not significantly better either. "
        "Check the data's labels.",
        "Check the data's labels.",
    ),
    "newest_span_worse": Reason(
        "On the newest span alone, {metric} is significantly worse than for {name}. Check that span's labels.",
        "Check that span's labels.",
    ),
    # The job's own limits.
    "limit_undefined": Reason("{metric} is undefined on this data, so its limits are not met.", _MEET_THE_LIMIT),
    "below_minimum": Reason("{metric} {candidate}{where} is below the minimum of {limit:g}.", _MEET_THE_LIMIT),
    "above_maximum": Reason("{metric} {candidate}{where} is above the maximum of {limit:g}.", _MEET_THE_LIMIT),
    "dropped_too_far": Reason(
        "{metric} {candidate}{where} is {drop:.2g} worse than the {model}'s {other}; max_drop allows {max_drop:g}.",
        _MEET_THE_LIMIT,
    ),
}
"""One finding with any of these codes rejects a candidate."""

REMARKS = {
    # Why a candidate passed.
    "better": Reason("{metric} {candidate} against the {model}'s {other}: significantly better."),
    "not_worse": Reason("{metric} {candidate} against the {model}'s {other}: not significantly worse."),
    "better_than_baseline": Reason("{metric} {candidate} against {baseline} for {name}: better than that baseline."),
    "limits_met": Reason("The job's limits on {metrics} are met."),
    # What a reader should know, whatever the verdict.
    "not_compared": Reason("The {model} was not compared: {reason}."),
    "reference_unused": Reason("The champion's reference rows were not used: {reason}."),
    "contract_changed_as_asked": Reason("{change}"),
    "returned_to_previous": Reason(
        "Version {previous} goes back into service: on {rows:,} later rows its {metric} was {other}, and version "
        "{in_service}'s {champion} was significantly worse."
    ),
}
"""Findings with these codes reject nothing."""

_METRIC_VALUES = ("candidate", "champion", "other", "baseline")


class Finding(Config):
    """One thing that the gate found."""

    code: str
    """A key of `REJECTIONS` or of `REMARKS`."""
    numbers: dict[str, int | float | None] = Field(default_factory=dict)
    words: dict[str, str] = Field(default_factory=dict)
    """What the numbers are of, such as the metric's name."""
    remedy: str = ""
    """What to do about it. A version's findings have it, and a remark has none."""

    @staticmethod
    def of(code: str, /, **facts: str | float | None) -> Finding:
        return Finding(
            code=code,
            numbers={name: fact for name, fact in facts.items() if not isinstance(fact, str)},
            words={name: fact for name, fact in facts.items() if isinstance(fact, str)},
        )

    @property
    def rejects(self) -> bool:
        return self.code in REJECTIONS

    @property
    def reason(self) -> Reason:
        return REJECTIONS[self.code] if self.rejects else REMARKS[self.code]

    @property
    def sentence(self) -> str:
        compared = [self.numbers.get(name) for name in (*_METRIC_VALUES, "limit")]
        values = {name: shown(self.numbers[name], *compared) for name in _METRIC_VALUES if name in self.numbers}
        return self.reason.sentence.format_map(self.numbers | self.words | values)

    def with_remedy(self, version: int | None) -> Finding:
        """The finding, as it is recorded for the version with this number. A trial has none."""
        remedy = _RUN_FIRST if self.reason.remedy == ACCEPT and not version else self.reason.remedy
        return self.model_copy(update={"remedy": remedy.format(version=version, **self.words)})


def shown(value: float | None, *others: float | None) -> str:
    """A metric in four digits, or as many more as it takes to tell it from the others."""
    if value is None:
        return "undefined"
    digits = next(
        (n for n in range(4, 9) if all(o in (None, value) or f"{o:.{n}g}" != f"{value:.{n}g}" for o in others)), 9
    )
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:,.{digits}g}"
