"""The description of a table's typed columns, and of what a model wants of them.

Each version stores its `TableSpec`, and later runs are held to the champion's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import Field

from refit_components.data.config import WEEK, ColumnType, DataConfig
from refit_models.core.config import Config, optional

Task = Literal["binary", "multiclass", "regression"]

KEY = "refit_key"
"""A column that ExampleGen adds: the int64 hash of each row's split key."""
NEWEST = "refit_newest"
"""A column that ExampleGen adds where several spans are split by hash: 1 in the rows of the newest, else 0."""
RECENCY = "refit_recency"
"""A column that ExampleGen adds under `data.half_life`: a float32 weight in (0, 1]."""
USUAL_VALUE, OTHER_MAGNITUDES = "refit_usual_value", "refit_other_magnitudes"
"""The custom statistics that StatisticsGen adds for a number that has one value in most rows."""
TRUTHS = (("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"), ("0.0", "1.0"))
"""The ways to write false and true, in lower case."""
BOOLEAN, DURATION = "boolean", "duration"
"""Two of the values of `Column.unit`."""


def truth_of(values: Sequence[str]) -> tuple[str, str] | None:
    """Returns the words for false and true, if the values are just one such pair. A single letter needs its partner."""
    own = {value.lower(): value for value in values}
    for false, true in TRUTHS:
        if own and own.keys() <= {false, true} and false.isalpha() and (len(own) == 2 or len(false) > 1):
            return own.get(false, false), own.get(true, true)
    return None


def are_counts_or_codes(labels: Sequence[float], rows: int) -> bool:
    """Tells whether these distinct, sorted labels could be a quantity as well as classes.

    Those are up to 20 consecutive whole numbers from -1, 0 or 1, with five rows each.
    """
    is_run = len(labels) > 2 and labels[0] in (-1, 0, 1) and list(labels) == [labels[0] + i for i in range(len(labels))]
    return is_run and len(labels) <= min(20, rows / 5)


class Column(Config):
    """A typed column: all that decides what its cells mean. Training settles it, and each version stores it.

    In Arrow, a number is float32, or float64 if it has a `centre`; a category, text or ISO timestamp is a string; a
    list holds strings, a weighted list `id:weight` strings, and a vector float32. Null is missing.

    A version that was stored without `unit`, `zone` or `point` has None there, and reads cells as it was trained to.
    """

    name: str
    type: ColumnType
    separator: str | None = None
    """Between the items of a list, weighted list or vector that is written in one cell."""
    width: int | None = None
    """Of a vector."""
    rare: bool = False
    """Whether most rows have no value."""
    missing: tuple[str, ...] = ()
    replace: dict[str, str] = Field(default_factory=dict)
    spellings: tuple[str, ...] = ()
    """If any, letter case does not matter in this category, and each value is spelt as it is here."""
    feature_dtype: Annotated[Literal["int64", "float", "bytes"] | None, Field(alias="wire")] = None
    """The list that carries it in a tf.Example, where the data came as tf.Examples."""
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    """With `decimal`: how the training files wrote it, for later files that cannot tell."""
    unit: str | None = optional()
    """What its numbers count. Of a number: a currency's sign, "%", DURATION in seconds, BOOLEAN as 0 and 1, or "".
    Of a timestamp: whether a Unix time of up to ten digits is in "s" or "ms", or "" if it could be either."""
    centre: float | None = optional()
    """Of a number that is large beside its spread: what the model subtracts, before float32 would round it."""
    zone: str | None = optional()
    """Of a timestamp: the zone to which every instant is brought, or "" if its times have none. None ignores zones."""
    point: Literal["", ".0"] | None = optional()
    """Of a category or list: what follows an id that is a whole number. None leaves each as it is written."""
    has_gaps: bool | None = optional()
    """Whether training has met rows without a value, so that a request may leave the field out."""
    least_liking: float | None = optional()
    """Of a recommender's `value` that holds ratings: a lower one is a dislike, and is read as negative."""

    @property
    def truth(self) -> tuple[str, str] | None:
        """How it spells false and true, if those are its only values."""
        if self.unit == BOOLEAN:
            return "0", "1"
        return truth_of(self.spellings) if len(self.spellings) <= 2 else None

    @property
    def is_boolean(self) -> bool:
        """Whether it is a category that can have no third value. `yes` and `no` may yet be joined by `maybe`."""
        return self.truth is not None and self.truth[1].lower() in ("true", "t")


class SplitRule(Config):
    """How rows were sent to `eval`."""

    by: Literal["hash", "time", "files"]
    hash: str = "refit-key-1"
    key: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    replace: dict[str, dict[str, str]] = Field(default_factory=dict)
    """With `missing`: how the key's cells are cleaned. As when the key was chosen, so that an edit moves no row."""
    by_position: bool = False
    """Whether a row's place in its file is part of the key, because few rows differ."""
    time: str | None = None
    cutoff: float | None = None
    """In a time split, the Unix time after which rows are `eval`."""

    def holds_out_from(self, earlier: SplitRule) -> bool:
        """Tells whether a model trained under the earlier rule has seen none of the rows that this one evaluates on."""
        if self.by == earlier.by == "time":
            return self.time == earlier.time and (self.cutoff or 0) >= (earlier.cutoff or 0)
        if self.by == earlier.by == "hash":
            return self.model_dump(exclude={"time"}) == earlier.model_dump(exclude={"time"})
        return self.by == earlier.by


class EventFeature(Config):
    """One aggregate of a key's events before a row's time. `events.aggregates` has each formula."""

    name: str
    type: ColumnType = "number"
    aggregate: str
    column: str | None = None
    value: str | None = None
    """If given, only the events count that have this value in `column`."""
    window: int | None = None
    """How many seconds it looks back. None: all the way."""


class LogSpec(Config):
    """How one log is read, and its features. The first version that has the log settles both."""

    name: str
    row_key: str
    declared: str
    """What the job said of its columns. Once it says otherwise, all this is settled anew."""
    key: Column
    time: Column
    columns: tuple[Column, ...]
    """The others that are used."""
    where: tuple[str, ...]
    features: tuple[EventFeature, ...] = ()
    is_daily: bool = False
    """Whether its times are only dates, so that an event is not known until its day is over."""
    oldest: float = 0
    newest: float = 0
    """With `oldest`: the Unix times at which it ended and began, when the version was trained."""
    patience: float = 0
    """After so many seconds without an event, it seems to have stopped."""


class EventSpec(Config):
    """The features that rows get from logs."""

    logs: tuple[LogSpec, ...]
    time: str
    """The column of the rows up to which they see events."""
    within: int = 0
    """Of rows that were made from a log: the seconds that a label covers."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns of the rows that the logs are joined by."""
        return tuple(dict.fromkeys(log.row_key for log in self.logs))

    @property
    def types(self) -> dict[str, ColumnType]:
        """The features, by name."""
        return {feature.name: feature.type for log in self.logs for feature in log.features}


class TableSpec(Config):
    """The typed columns of a set of examples."""

    columns: tuple[Column, ...]
    features: tuple[str, ...]
    """The columns that become slots."""
    unused: tuple[str, ...] = ()
    """Columns of the files that are not features, though the job does not exclude them."""
    label: str | None = None
    task: Task | None = None
    split: SplitRule = SplitRule(by="files")
    rows: dict[str, int] = Field(default_factory=dict)
    """For each split."""
    span_rows: tuple[int, ...] = ()
    """For each span of `data.train`, oldest first."""
    newest_time: float | None = None
    """With `data.time`, the Unix time of the last row of `data.train`."""
    random_validation: bool = False
    """Whether `validation` was drawn from `data.train` by the hash."""
    stamps: dict[str, str] | None = optional()
    """The columns that describe the export and not the row, each with a value that it had. None: not looked for."""
    events: EventSpec | None = optional()

    @property
    def row_features(self) -> tuple[str, ...]:
        """The features that tell rows apart: all but the stamps. One that is still in the key has never changed."""
        stamps = set(self.stamps or ()).difference(self.split.key)
        return tuple(name for name in self.features if name not in stamps) or self.features

    def stamps_dropped_since(self, earlier: SplitRule) -> list[str]:
        """Returns the stamps that have left the key of an earlier split by hash, if the key has no other change."""
        changed = set(earlier.key).symmetric_difference(self.split.key)
        is_mended = self.split.by == earlier.by == "hash" and changed <= set(earlier.key).intersection(
            self.stamps or ()
        )
        return sorted(changed) if is_mended else []

    @property
    def holdout(self) -> float:
        """In a time split, how many seconds `eval` lasts, and `validation` before it. Otherwise 0."""
        return 0 if self.split.cutoff is None or self.newest_time is None else self.newest_time - self.split.cutoff

    @property
    def feature_columns(self) -> list[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in self.features]

    @property
    def marks_newest(self) -> bool:
        """Whether the examples have the column NEWEST."""
        return self.split.by == "hash" and len(self.span_rows) > 1

    def __getitem__(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return any(column.name == name for column in self.columns)


@dataclass(frozen=True)
class Roles:
    """What a model wants of the columns."""

    named: Mapping[str, str] = field(default_factory=dict)
    """The columns that its settings name, each with the job key that names it. They must exist."""
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    """Types that replace the inferred ones, unless `data.types` says otherwise."""
    is_id: Callable[[str], bool] | None = None
    """By its name, whether a column of whole numbers is a category."""
    features: tuple[str, ...] | None = None
    """The columns that become slots, where the kind settles that. None: see `chosen`."""
    chosen: tuple[str, ...] | Literal["all"] | None = None
    """The job's `model.features`. None: the champion's, or else all that are neither carried nor excluded."""
    carried: tuple[str, ...] = ()
    """Columns that reach the Trainer as they are. With line-aligned files, the first two name the sides."""
    exclude: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    """A row without a finite value in each of these is left out, and counted in a warning."""
    key: tuple[str, ...] | None = None
    """The default split key. None: the features."""
    label: str | None = None
    target: str | None = None
    """The column that holds each row's right answer: the label, or a translation."""
    weight: str | None = None
    liking: str | None = None
    """The column that says how much a user likes an item, which may be a count or a rating."""
    task: Task | None = None
    classes: tuple[str, ...] = ()
    """In the order of the model's outputs, if the settings say. Otherwise they are the training labels, sorted."""
    preprocessing: str | None = None
    """As `module:function`, a tf.Transform function whose outputs become the slots."""
    max_vocabulary: int = 1_000_000
    """Ids for each slot. Rarer values share the id of unseen ones."""
    vocabulary_from_eval: bool = False
    """Whether ids that only `eval` holds get a place too."""
    carries_time: bool = False
    """Whether the column of `data.time`, if there is one, reaches the Trainer too."""

    @property
    def listed(self) -> tuple[str, ...]:
        """The features that the job names one by one."""
        return self.chosen if isinstance(self.chosen, tuple) else ()

    def takes(self, name: str) -> bool:
        """Tells whether the job lets a column be a feature."""
        return name not in (*self.carried, *self.exclude) and (not self.listed or name in self.listed)

    def carried_in(self, spec: TableSpec) -> tuple[str, ...]:
        """Returns the columns of these examples that reach the Trainer as they are."""
        time = spec.split.time
        return (*self.carried, time) if self.carries_time and time and time not in self.carried else self.carried


@dataclass(frozen=True)
class InputSpec:
    """What `refit predict` reads for a model."""

    columns: Sequence[Column]
    lines: bool = False
    """Whether the file may be plain text instead, with a line for each row. So may the answer's first column."""
    together: bool = False
    """Whether a row's answer depends on other rows, so that the file cannot be answered in shards."""
    like_training: bool = True
    """Whether the rows should resemble the training data, so that unseen values and drift deserve a warning."""
    optional: Sequence[str] = ()
    """The columns that any row or table may lack, as long as it has some other."""


@dataclass(frozen=True)
class IngestRequest:
    """What a run asks of its files."""

    data: DataConfig
    roles: Roles
    slices: tuple[str, ...] = ()
    pinned: TableSpec | None = None
    """The champion's columns."""
    last_split: SplitRule | None = None
    was_excluded: tuple[str, ...] = ()
    """The champion's `model.exclude`. To take a column out of that list is to ask for it."""
    known_files: frozenset[str] = frozenset()
    """The digests of the files that the champion was made from."""
    held_out_only: bool = False
    """Whether the files are only to be scored, by the model whose columns are `pinned`."""
    settled: TableSpec | None = None
    """The columns, where an earlier step has settled them from these files and others."""
    as_of: float | None = None
    """In a replay, the Unix time of the last moment that is known."""
    period: tuple[float, float] | None = None
    """If given, only rows count whose `data.time` lies after the first of these Unix times, and up to the second."""
    events: EventSpec | None = None
    """What is joined to the files."""

    def with_events(self, events: EventSpec | None) -> IngestRequest:
        """The same request, of files that have these features joined to them.

        A key is no feature unless the job lists it. Rows are split by key and time, which late events do not change.
        """
        roles, earlier = self.roles, self.pinned.events.types if self.pinned and self.pinned.events else {}
        gone = earlier.keys() - (events.types if events else {}).keys()
        roles = replace(roles, exclude=(*roles.exclude, *sorted(gone)))
        if not events:
            return replace(self, roles=roles)
        # Cut-offs that lie weeks apart are too few to learn anything from their dates.
        idle = [*events.keys, *[events.time] * (events.within >= WEEK)]
        roles = replace(
            roles,
            types={**roles.types, **dict.fromkeys(events.keys, "category"), **events.types},
            exclude=(*roles.exclude, *(name for name in idle if name not in roles.listed)),
            required=(*roles.required, events.time),
        )
        data = self.data.model_copy(update={"key": self.data.key or (*events.keys, events.time)})
        return replace(self, data=data, roles=roles, was_excluded=(*self.was_excluded, *events.types), events=events)

    @property
    def named(self) -> dict[str, str]:
        """The columns that every file needs, each with the key that names it."""
        return {**self.roles.named, **self.data.time_columns}
