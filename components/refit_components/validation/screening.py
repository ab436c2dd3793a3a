"""Screening: before anything is trained, each new span gets a verdict, and the bad ones are left out.

The files are typed as for ExampleGen, into the cache that the two share. A span is then left out if it cannot be
read, is empty, repeats an earlier one, or is spoilt, which the champion judges. The folder that results holds:

| File | Is |
| --- | --- |
| `screening.json` | The `Screening`, with the files that ExampleGen is to read |
| `table.json` | The columns. ExampleGen keeps to them, or it could train on one that was never checked |
| `digest.npz` | The hashes of tonight's rows, by which later nights recognize them |
| `newest/` | A sample of the newest rows for the checks, as the splits `train` and `eval` |
"""

from __future__ import annotations

import datetime
import functools
import hashlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data.config import seconds
from refit_components.data.examples import ExampleSet
from refit_components.data.files import SPLITS, DataFile
from refit_components.data.hashes import sample_rows
from refit_components.data.ingest.cache import drop_unused
from refit_components.data.ingest.shards import ANSWER, IDENTITY, identity_columns
from refit_components.data.ingest.stages import TYPING, Ingestion, TypedFiles
from refit_components.data.ranges import sent_file
from refit_components.data.reader import cells_of
from refit_components.data.spec import IngestRequest, TableSpec
from refit_components.data.splits import SplitAssigner, part_name
from refit_components.data.values.cells import decoded
from refit_components.data.values.convert import respelt
from refit_components.data.values.dates import unix_seconds
from refit_components.gate.evidence import Screening, SpanPeriod
from refit_components.gate.spans import KEPT, Agreement, SpanVerdict
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.stages import Each, Stage, Tasks, Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import FEWEST_ROWS, SpanJudge
from refit_components.validation.known_rows import EVERY_KEY, Digest, Repeats
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

NEWEST_ROWS = "newest"
_SAMPLE_ROWS = 5000
_HASHED_ROWS = 500_000
RowFilter = Callable[[pa.Table], np.ndarray]


def screen(
    request: IngestRequest,
    plan: RunPlan,
    champion: StoredModel,
    reference: Reference,
    output: str,
    cache: str,
    workers: Workers,
) -> None:
    """Screens the plan's files, and fills the folder `output`.

    `champion` may not exist. The workers must reach it, its reference and the cache.
    """
    # A broken span stops its own night. After that it is left out, or it would stop every night in its window.
    unreadable: dict[int | None, str] = {}
    newest = max((file.span or 0 for file in plan.files if file.in_a_span), default=0)
    sent = plan.model_copy(update={"files": tuple(sent_file(file, workers) for file in plan.files)})
    while True:
        files = [file for file in plan.files if not (file.in_a_span and file.span in unreadable)]
        try:
            with workers.receiving(output) as folder:
                ingestion = Ingestion(request, files, folder, cache, workers)
                with ingestion.watching(workers):
                    done = workers.run(_Screener(ingestion, sent, champion, reference, unreadable), _STAGES)
            break
        except InputError as error:
            past = (file for file in files if file.in_a_span and file.span != newest)
            blamed = [file for file in past if file.digest not in request.known_files and _names(str(error), file)]
            if not blamed or not plan.champion or plan.edits.reshaped:
                raise
            unreadable[blamed[0].span] = str(error).rstrip(".")
    own = {copy.path: file.path for copy, file in zip(sent.files, plan.files, strict=True)}
    used_files = tuple(own[path] for path in done.screening.used_files)
    done.screening.model_copy(update={"used_files": used_files}).write(output)
    if plan.prunes_cache:
        drop_unused(cache, set(done.ingestion.entries), plan.started)


def _names(message: str, file: DataFile) -> bool:
    """Whether an error's message is about this file."""
    return any(f"{path}{end}" in message for path in (file.path, *file.targets) for end in ", ")


def usable_rows(shard: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The batches of a typed shard, less the rows that lack a label."""
    with Store(shard).open() as stream, pa.ipc.open_stream(stream) as batches:
        for batch in batches:
            table = pa.Table.from_batches([batch])
            table = table.select(names) if names else table
            yield table.filter(table[IDENTITY].is_valid()) if table[IDENTITY].null_count else table


@dataclass(frozen=True)
class Delivery:
    """Files that came together: those of one span, or all those of a split that belong to no span."""

    files: Sequence[DataFile]
    typed: TypedFiles

    @staticmethod
    def all_of(files: Sequence[DataFile], typed: TypedFiles) -> list[Delivery]:
        """Groups the files, which are in the plan's order."""
        groups = itertools.groupby(files, lambda file: (file.split, file.span if file.in_a_span else None))
        return [Delivery(list(group), typed) for _, group in groups]

    @property
    def split(self) -> str:
        return self.files[0].split

    @property
    def span(self) -> int | None:
        return self.files[0].span if self.files[0].in_a_span else None

    @property
    def name(self) -> str:
        return "" if self.span is None else self.files[0].span_name

    def digest(self, request: IngestRequest) -> str:
        """A hash of its files and of the settings that read them, so that mending either brings a spoilt span back."""
        data, contents = request.data, sorted(file.contents for file in self.files)
        reading = data.missing, sorted(data.replace.items()), data.where, request.roles.target, self.typed.spec.features
        return hashlib.sha256(repr((self.name, contents, reading)).encode()).hexdigest()[:32]

    @property
    def shards(self) -> list[str]:
        """The locations of its typed shards."""
        paths = {file.path for file in self.files}
        return [f"{self.typed.cache}/{shard.name}" for shard, file in self.typed.shards if file.path in paths]

    def tables(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Its usable rows."""
        for shard in self.shards:
            yield from usable_rows(shard, names)

    def passing(self, *filters: RowFilter) -> Iterator[pa.Table]:
        """Its usable rows that pass every filter."""
        for table in self.tables():
            yield table.filter(np.logical_and.reduce([passes(table) for passes in filters])) if filters else table

    def sample(self, *filters: RowFilter) -> pa.Table | None:
        """Some of those, in a random order and as the examples would have them."""
        if (rows := sample_rows(self.passing(*filters), _SAMPLE_ROWS)) is None:
            return None
        columns = self.typed.spec.columns
        return pa.table({column.name: respelt(decoded(cells_of(rows, column.name)), column) for column in columns})


class _Screener:
    """The state of the stages. A delivery is known by its place among all of them."""

    screening: Screening
    """After the last stage."""

    def __init__(
        self,
        ingestion: Ingestion,
        plan: RunPlan,
        champion: StoredModel,
        reference: Reference,
        unreadable: Mapping[int | None, str],
    ) -> None:
        self.ingestion, self._request, self._plan, self._unreadable = ingestion, ingestion.request, plan, unreadable
        self._champion, self._reference = champion, reference
        self._verdicts: dict[int, SpanVerdict] = {}

    def hash_rows(self) -> Tasks:
        """The tasks that make each shard's digest. Of large data, they hash the same share of every shard."""
        typed = self.ingestion.typed
        self._deliveries = Delivery.all_of(self._plan.files, typed)
        self._limit = min(EVERY_KEY, EVERY_KEY * _HASHED_ROWS // max(sum(shard.rows for shard, _ in typed.shards), 1))
        shards = [shard for delivery in self._deliveries for shard in delivery.shards]
        return Tasks(functools.partial(_digest_of, self._limit), shards)

    def conclude(self, of_shards: Sequence[Digest]) -> None:
        """Gives the verdicts, and writes the digest and the newest rows."""
        typed, rest = self.ingestion.typed, iter(of_shards)
        self._digests = [
            Digest.joined(itertools.islice(rest, len(one.shards)), self._limit) for one in self._deliveries
        ]
        self._with_rows = {file.path for shard, file in typed.shards if shard.rows}
        self._empty = {file.path for file in typed.empty}
        self._identity = identity_columns(typed.spec, self._request.roles)
        # A champion that answers another question knows nothing of tonight's labels.
        has_judge = self._champion.exists and not self._plan.edits.retargeted
        self._judge = SpanJudge(self._champion, self._reference) if has_judge else None
        self._before = (self._reference.screening if has_judge else None) or Screening()
        self._known = self._reference.digest(self._identity) if has_judge else None

        self._judge_deliveries()
        used = {file.path for delivery in self._kept.values() for file in delivery.files}
        shards = [(shard, file) for shard, file in typed.shards if file.path in used]
        spec = SplitAssigner.of(self._request, typed.spec, shards).spec
        periods = self._unusual_periods(spec)
        self.screening = self._screening(spec, [file for _, file in shards], periods)
        # Without the unusual spans, so that mending one is no change of known labels.
        unusual = [period.span.digest for period in periods if period.span.name]
        self._digest(*SPLITS, without=unusual).write(self.ingestion.output)
        ExampleSet(self.ingestion.output).write_spec(typed.spec)
        self._write_newest_rows(ExampleSet(f"{self.ingestion.output}/{NEWEST_ROWS}"), spec)
        del self._digests, self._known, self._judge  # they are large, and the state travels

    @property
    def _kept(self) -> dict[int, Delivery]:
        left_out = {place for place, verdict in self._verdicts.items() if not verdict.used}
        return {place: delivery for place, delivery in enumerate(self._deliveries) if place not in left_out}

    def _is_new(self, delivery: Delivery) -> bool:
        files = (file for file in delivery.files if file.path not in self._empty)
        return any(file.digest not in self._request.known_files for file in files)

    def _new_rows(self, delivery: Delivery) -> list[RowFilter]:
        """A file that is delivered whole every night has to be told from the champion's by its rows."""
        return [self._known.is_new] if self._known and delivery.span is None else []

    def _digest(self, *splits: str, without: Collection[str] = ()) -> Digest:
        """Of the rows that are kept for these splits, less the deliveries whose digests are in `without`."""
        kept = self._kept.items()
        places = (place for place, one in kept if one.split in splits and one.digest(self._request) not in without)
        return Digest.joined((self._digests[place] for place in places), self._limit)

    def _judge_deliveries(self) -> None:
        repeats = Repeats()
        for place, delivery in enumerate(self._deliveries):
            if delivery.split != "train":
                continue
            good = SpanVerdict(name=delivery.name, digest=delivery.digest(self._request), verdict="good")
            if delivery.span in self._unreadable:
                self._verdicts[place] = good.left_out("unreadable", self._unreadable[delivery.span])
            elif all(file.path in self._empty for file in delivery.files):
                self._verdicts[place] = good.left_out("empty", "it has no rows")
            elif any(file.path in self._with_rows for file in delivery.files):
                verdict = self._verdict(good, delivery, repeats.original(self._digests[place]))
                if self._is_new(delivery) or not verdict.used:  # a byte-for-byte repeat is known by its contents
                    self._verdicts[place] = verdict
            if delivery.span is not None:
                repeats.add(delivery.name, self._digests[place])
        self._keep_trailing()
        for verdict in self._verdicts.values():
            if not verdict.used and verdict.verdict != "empty":
                accept = f" `refit accept JOB --span {verdict.name} --reason TEXT` brings it back."
                hint = "" if verdict.verdict == "unreadable" else accept
                progress.warn(f"The span {verdict.name} is left out: {verdict.reason}.{hint}")
        if not any(delivery.split == "train" for delivery in self._kept.values()):
            raise InputError("Every span of data.train is left out. Deliver a new one, or widen data.window.")

    def _verdict(self, good: SpanVerdict, delivery: Delivery, original: str | None) -> SpanVerdict:
        """What the log says of a span comes first. `original` is the span that it repeats, if any."""
        history = self._plan.history
        if good.digest in history.accepted:
            return good.model_copy(update={"reason": "a person accepted it"})
        if delivery.span is not None and (earlier := history.condemned.get(good.digest)):
            return earlier.model_copy(update={"used": False})
        if original:
            return good.left_out("repeat", f"it repeats the rows of the span {original}")
        if self._judge and self._is_new(delivery):
            return self._judge.judged(good, delivery.sample(*self._new_rows(delivery)))
        return good

    def _keep_trailing(self) -> None:
        """Until a good span follows, a spoilt one may be a real change. It is trained on, for a person to decide."""
        sound_span_follows = False
        for place, delivery in reversed(list(enumerate(self._deliveries))):
            verdict = self._verdicts.get(place)
            if verdict and verdict.verdict == "spoilt" and (delivery.span is None or not sound_span_follows):
                self._verdicts[place] = verdict.model_copy(update={"used": True})
            elif delivery.span is not None and (not verdict or verdict.used):
                sound_span_follows = True

    def _unusual_periods(self, spec: TableSpec) -> list[SpanPeriod]:
        """In a time split, the unusual spans that no model has yet learnt and passed the gate with.

        There the newest rows lie in `eval` alone. The judged model cannot show whether they do harm, and the final fit,
        which would learn them, has no later rows to be judged on. So they are followed from night to night.
        """
        if spec.split.by != "time" or not (time := spec.split.time):
            return []
        # A span that was mended has another digest. Of rows without spans, that cannot be told.
        delivered = {delivery.digest(self._request) for delivery in self._kept.values()}
        periods = [one for one in self._before.unproven if not one.span.name or one.span.digest in delivered]
        for place, verdict in self._verdicts.items():
            if verdict.verdict == "unusual":
                tables = self._deliveries[place].passing(*self._new_rows(self._deliveries[place]))
                times = np.concatenate([unix_seconds(cells_of(table, time)) for table in tables])
                periods.append(SpanPeriod(span=verdict, start=np.nanmin(times), end=np.nanmax(times)))
        return periods

    def _screening(self, spec: TableSpec, parts: Sequence[DataFile], periods: Sequence[SpanPeriod]) -> Screening:
        """`parts` has the file of each shard that goes into the examples."""
        verdicts, before, cutoff = tuple(self._verdicts.values()), self._before, spec.split.cutoff or 0
        spoilt = {p: verdict for p, verdict in self._verdicts.items() if verdict.used and verdict.verdict == "spoilt"}
        since = min(filter(None, (self._deliveries[place].span for place in spoilt)), default=before.changed_since)
        older = [file for file in parts if since and file.split == "train" and (file.span or 0) < since]
        relabelling = self._known and self._digest(*SPLITS).relabelling(self._known, bool(self._champion.plan.classes))
        held_out = self._digest("eval").keys
        ends_as_usual = bool(verdicts) and verdicts[-1].verdict == "good"
        return Screening(
            spans=verdicts,
            used_files=tuple(dict.fromkeys(file.path for file in parts)),
            newest_data=self._newest_data(spec),
            only_lost_rows=self._has_only_lost_rows(),
            edits=self._plan.edits,
            identity=self._identity,
            relabelling=relabelling,
            relabelled=relabelling.share if relabelling else 0,
            relabelled_before=before.relabelled,
            eval_overlap=np.isin(held_out, self._digest("train", "validation").keys).mean() if len(held_out) else 0,
            eval_overlap_before=before.eval_overlap,
            standards=self._standards(list(spoilt.values())),
            # `train` ends one holdout before the cutoff, and `validation` at the cutoff.
            unproven=tuple(one for one in periods if one.end > cutoff - spec.holdout),
            suspects=tuple(one.span for one in periods if ends_as_usual and one.span.name and one.start <= cutoff),
            changed_since=since,
            first_current_part=part_name(len(older)),
            reference_rows=self._plan.reference_rows,
        )

    def _has_only_lost_rows(self) -> bool:
        kept = {file.digest for delivery in self._kept.values() for file in delivery.files}
        left_out = any(not verdict.used for verdict in self._verdicts.values())
        asked = bool(self._plan.edits.keys) or self._plan.forced
        return left_out and not asked and kept < set(self._request.known_files)

    def _standards(self, spoilt: Sequence[SpanVerdict]) -> tuple[Agreement, ...]:
        """What later spans are held to. Should a person accept a spoilt span, it alone is the standard."""
        if spoilt:
            return tuple(verdict.agreement for verdict in spoilt if verdict.agreement)[-KEPT:]
        found = list(self._before.standards)
        for place, verdict in self._verdicts.items():
            if verdict.used and verdict.agreement and self._is_unseen(place):
                found.append(verdict.agreement)
        return tuple(found[-KEPT:])

    def _is_unseen(self, place: int) -> bool:
        """Whether the champion cannot have learnt a delivery's rows, so that its agreement there is a fair standard."""
        if self._deliveries[place].span is None:
            return self._known is not None
        return all(self._is_new(later) for later in self._deliveries[place:] if later.span is not None)

    def _newest_data(self, spec: TableSpec) -> str | None:
        """The date of the newest row, or else the name of the newest span, or else the date of the newest file."""
        if self._request.data.time and spec.newest_time is not None:
            return (datetime.date(1970, 1, 1) + datetime.timedelta(seconds=spec.newest_time)).isoformat()
        train = [delivery for delivery in self._kept.values() if delivery.split == "train"]
        modified = max(file.modified for delivery in train for file in delivery.files)
        return train[-1].name or datetime.datetime.fromtimestamp(modified, datetime.timezone.utc).date().isoformat()

    def _write_newest_rows(self, target: ExampleSet, spec: TableSpec) -> None:
        """Samples the last new span, or else the new rows; in a time split, those among them that lie in `eval`."""
        data, recent = self._request.data, []
        if data.time and data.holdout and spec.newest_time is not None:
            time, newest, holdout = data.time, spec.newest_time, seconds(data.holdout)
            recent.append(lambda table: (newest - unix_seconds(cells_of(table, time))) // holdout == 0)
        for split in ("train", "eval"):
            having = [
                one for one in self._kept.values() if one.split == split and one.files[-1].path in self._with_rows
            ]
            for delivery in ([one for one in having if self._is_new(one)] or having * (split == "train"))[-1:]:
                new = self._new_rows(delivery) if split == "train" else []
                # From the strictest choice to the loosest, until one has enough rows.
                choices = [[*new, *recent], new, recent, []] if split == "train" else [[]]
                samples = (delivery.sample(*filters) for filters in choices)
                if rows := next((rows for rows in samples if rows is not None and len(rows) >= FEWEST_ROWS), None):
                    with target.writer(split, "part") as write:
                        write(rows)


def _digest_of(limit: int, shard: str) -> Digest:
    return Digest.of(usable_rows(shard, [IDENTITY, ANSWER]), limit)


_STAGES: tuple[Stage, ...] = (
    *(stage.within("ingestion") for stage in TYPING),
    Each("ScreenSpans", _Screener.hash_rows, _Screener.conclude),
)
