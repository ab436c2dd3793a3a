"""The typed files of a run, grouped as they were delivered: a span each, and the files that belong to no span.

Follows unusual spans through a time split, until a model that has learnt them has passed the gate.

There the newest rows lie in `eval` alone. The judged model cannot show whether they do harm, and the final fit, which
would learn them, has no later rows to be judged on.

Gives each span a verdict, and writes the examples of those that are kept.
"""

from __future__ import annotations

import dataclasses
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
from refit_components.data.ingest.stages import SPLITTING, TYPING, Ingestion, TypedFiles
from refit_components.data.ranges import sent_file
from refit_components.data.reader import cells_of
from refit_components.data.spec import IngestRequest, SplitRule, TableSpec
from refit_components.data.splits import part_name
from refit_components.data.values.cells import decoded
from refit_components.data.values.convert import respelt
from refit_components.data.values.dates import unix_seconds
from refit_components.gate import spans
from refit_components.gate.evidence import NEWEST_ROWS, SCREENING, Screening, Stretch
from refit_components.gate.spans import Agreement, SpanVerdict
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.stages import Each, Once, Stage, Tasks, Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import FEWEST_ROWS, Champion
from refit_components.validation.known_rows import EVERY_KEY, Digest, Repeats
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

_SAMPLE_ROWS = 5000
RowFilter = Callable[[pa.Table], np.ndarray]


def usable_rows(shard: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    with Store(shard).open() as stream, pa.ipc.open_stream(stream) as batches:
        for batch in batches:
            table = pa.Table.from_batches([batch])
            table = table.select(names) if names else table
            yield table.filter(table[IDENTITY].is_valid()) if table[IDENTITY].null_count else table


@dataclass(frozen=True)
class Delivery:
    files: Sequence[DataFile]
    typed: TypedFiles

    @staticmethod
    def all_of(files: Sequence[DataFile], typed: TypedFiles) -> list[Delivery]:
        """`files` are in the plan's order."""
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

    @property
    def subject(self) -> str:
        """Starts a sentence about it."""
        return "In the new rows" if self.span is None else f"In the span {self.name}"

    def digest(self, request: IngestRequest) -> str:
        """With the settings that decide what its rows say, so that mending those brings a spoilt span back."""
        data, contents = request.data, sorted(file.contents for file in self.files)
        reading = data.missing, sorted(data.replace.items()), data.where, request.roles.target, self.typed.spec.features
        return hashlib.sha256(repr((self.name, contents, reading)).encode()).hexdigest()[:32]

    @property
    def shards(self) -> list[str]:
        """Their locations."""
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


def stretch_of(verdict: SpanVerdict, delivery: Delivery, filters: Sequence[RowFilter], time: str) -> Stretch:
    times = np.concatenate([unix_seconds(cells_of(table, time)) for table in delivery.passing(*filters)])
    return Stretch(span=verdict, start=np.nanmin(times), end=np.nanmax(times))


def still_delivered(stretches: Sequence[Stretch], digests: Collection[str]) -> list[Stretch]:
    """A span that was mended has another digest. Of rows without spans, that cannot be told."""
    return [one for one in stretches if not one.span.name or one.span.digest in digests]


def unproven(stretches: Sequence[Stretch], spec: TableSpec) -> tuple[Stretch, ...]:
    """Those that are not yet wholly in `train`."""
    return tuple(one for one in stretches if one.end > (spec.split.cutoff or 0) - spec.holdout)


def suspects(stretches: Sequence[Stretch], split: SplitRule) -> tuple[SpanVerdict, ...]:
    return tuple(one.span for one in stretches if one.span.name and one.start <= (split.cutoff or 0))


_HASHED_ROWS = 500_000


def ingest_screened(
    request: IngestRequest,
    plan: RunPlan,
    champion: StoredModel,
    reference: Reference,
    output: str,
    cache: str,
    workers: Workers,
) -> None:
    """Writes an `Examples` artifact, with the folder SCREENING in it. `champion` may not exist.

    The workers must reach the champion, the reference and the cache.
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
                    done = workers.run(_ScreenedIngestion(ingestion, sent, champion, reference, unreadable), _STAGES)
            break
        except InputError as error:
            past = (file for file in files if file.in_a_span and file.span != newest)
            blamed = [file for file in past if file.digest not in request.known_files and _names(str(error), file)]
            if not blamed or not plan.champion or plan.edits.reshaped:
                raise
            unreadable[blamed[0].span] = str(error).rstrip(".")
    own = {copy.path: file.path for copy, file in zip(sent.files, plan.files, strict=True)}
    used_files = tuple(own[path] for path in done.screening.used_files)
    done.screening.model_copy(update={"used_files": used_files}).write(f"{output}/{SCREENING}")
    if not plan.trial:
        drop_unused(cache, set(done.ingestion.entries), plan.started)


@dataclasses.dataclass
class _ScreenedIngestion:
    """The state of the stages."""

    ingestion: Ingestion
    plan: RunPlan
    champion: StoredModel
    reference: Reference
    unreadable: dict[int | None, str]
    screening: Screening = dataclasses.field(init=False)

    def digests(self) -> Tasks:
        has_judge = self.champion.exists and not self.plan.edits.retargeted
        judge = Champion(self.champion, self.reference) if has_judge else None
        self._screen = _Screen(self.ingestion.request, self.plan, self.ingestion.typed, judge, self.reference)
        return self._screen.digests()

    def judge(self, digests: Sequence[Digest]) -> None:
        self._screen.judge_deliveries(digests, self.unreadable)
        typed, used = self.ingestion.typed, {file.path for delivery in self._screen.kept for file in delivery.files}
        self.ingestion.typed = dataclasses.replace(typed, shards=[one for one in typed.shards if one[1].path in used])

    def conclude(self) -> None:
        ingestion = self.ingestion
        parts = [file for _, file in ingestion.typed.shards]
        self.screening = self._screen.conclude(f"{ingestion.output}/{SCREENING}", ingestion.spec, parts)
        del self._screen


_STAGES: tuple[Stage, ...] = (
    *(stage.within("ingestion") for stage in TYPING),
    Each("ScreenSpans", _ScreenedIngestion.digests, _ScreenedIngestion.judge),
    SPLITTING.within("ingestion"),
    Once("SampleNewestRows", _ScreenedIngestion.conclude),
)


def _digest_of(limit: int, shard: str) -> Digest:
    return Digest.of(usable_rows(shard, [IDENTITY, ANSWER]), limit)


def _names(message: str, file: DataFile) -> bool:
    return any(f"{path}{end}" in message for path in (file.path, *file.targets) for end in ", ")


class _Screen:
    def __init__(
        self, request: IngestRequest, plan: RunPlan, typed: TypedFiles, judge: Champion | None, reference: Reference
    ) -> None:
        self._request, self._plan, self._judge = request, plan, judge
        self._identity = identity_columns(typed.spec, request.roles)
        self._before = (judge and reference.screening) or Screening()
        self._known = reference.digest(self._identity) if judge else None
        self._deliveries = Delivery.all_of(plan.files, typed)
        self._with_rows = {file.path for shard, file in typed.shards if shard.rows}
        self._empty = {file.path for file in typed.empty}
        self._limit = min(EVERY_KEY, EVERY_KEY * _HASHED_ROWS // max(sum(shard.rows for shard, _ in typed.shards), 1))
        self._verdicts: dict[int, SpanVerdict] = {}  # by the delivery's place

    def digests(self) -> Tasks:
        shards = [shard for delivery in self._deliveries for shard in delivery.shards]
        return Tasks(functools.partial(_digest_of, self._limit), shards)

    @property
    def kept(self) -> list[Delivery]:
        return [self._deliveries[place] for place in self._kept_places]

    @property
    def _kept_places(self) -> list[int]:
        return [p for p in range(len(self._deliveries)) if p not in self._verdicts or self._verdicts[p].used]

    def _is_new(self, delivery: Delivery) -> bool:
        files = (file for file in delivery.files if file.path not in self._empty)
        return any(file.digest not in self._request.known_files for file in files)

    def _new_rows(self, delivery: Delivery) -> list[RowFilter]:
        """A file that is delivered whole every night has to be told from the champion's by its rows."""
        return [self._known.is_new] if self._known and delivery.span is None else []

    def judge_deliveries(self, digests: Sequence[Digest], unreadable: dict[int | None, str]) -> None:
        """`digests` are the results of the tasks of that name."""
        rest = iter(digests)
        self._digests = [
            Digest.joined(itertools.islice(rest, len(one.shards)), self._limit) for one in self._deliveries
        ]
        repeats = Repeats()
        for place, delivery in enumerate(self._deliveries):
            if delivery.split != "train":
                continue
            good = SpanVerdict(name=delivery.name, digest=delivery.digest(self._request), verdict="good")
            if delivery.span in unreadable:
                self._verdicts[place] = _changed(good, "unreadable", unreadable[delivery.span])
            elif all(file.path in self._empty for file in delivery.files):
                self._verdicts[place] = _changed(good, "empty", "it has no rows")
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
        if not any(delivery.split == "train" for delivery in self.kept):
            raise InputError("Every span of data.train is left out. Deliver a new one, or widen data.window.")

    def _verdict(self, good: SpanVerdict, delivery: Delivery, original: str | None) -> SpanVerdict:
        history = self._plan.history
        if good.digest in history.accepted:
            return good.model_copy(update={"reason": "a person accepted it"})
        if delivery.span is not None and (earlier := history.doubted.get(good.digest)):
            return earlier.model_copy(update={"used": False})
        if original:
            return _changed(good, "repeat", f"it repeats the rows of the span {original}")
        if not self._judge or not self._is_new(delivery):
            return good
        opinion = self._judge.opinion(delivery.sample(*self._new_rows(delivery)))
        verdict = good.model_copy(update={"agreement": opinion.agreement})
        if opinion.fault:
            return _changed(verdict, "spoilt", opinion.fault)
        return verdict.model_copy(update={"verdict": "unusual", "reason": opinion.doubt}) if opinion.doubt else verdict

    def _keep_trailing(self) -> None:
        """Until a good span follows, a spoilt one may be a real change. It is trained on, for a person to decide."""
        sound_span_follows = False
        for place, delivery in reversed(list(enumerate(self._deliveries))):
            verdict = self._verdicts.get(place)
            if verdict and verdict.verdict == "spoilt" and (delivery.span is None or not sound_span_follows):
                self._verdicts[place] = verdict.model_copy(update={"used": True})
            elif delivery.span is not None and (not verdict or verdict.used):
                sound_span_follows = True

    def conclude(self, folder: str, spec: TableSpec, parts: Sequence[DataFile]) -> Screening:
        """Writes the digest and the newest rows. `parts` has the file of each shard that went into the examples."""
        spoilt = {p: verdict for p, verdict in self._verdicts.items() if verdict.used and verdict.verdict == "spoilt"}
        since = min(filter(None, (self._deliveries[p].span for p in spoilt)), default=self._before.changed_since)
        older = [file for file in parts if since and file.split == "train" and (file.span or 0) < since]
        digest = self._joined(*SPLITS)
        objections = []
        by_class = bool(self._judge and self._judge.has_classes)
        relabelling = digest.relabelling(self._known, by_class) if self._known else None
        if relabelling and relabelling.is_suspect(self._before.relabelled):
            objections.append(f"Known rows changed their label: {relabelling.described}.")
        objections += [f"{self._deliveries[p].subject}, {verdict.reason}." for p, verdict in list(spoilt.items())[-3:]]
        held_out = self._joined("eval").keys
        overlap = np.isin(held_out, self._joined("train", "validation").keys).mean() if len(held_out) else 0
        if self._known and overlap > 0.3 > 2 * self._before.eval_overlap:
            objections.append(f"{overlap:.0%} of the rows of data.eval are in the training files too.")
        unusual = {p: verdict for p, verdict in self._verdicts.items() if verdict.verdict == "unusual"}
        followed = self._stretches(unusual, spec)
        ends_as_usual = list(self._verdicts.values())[-1].verdict == "good" if self._verdicts else False
        screening = Screening(
            spans=tuple(self._verdicts.values()),
            objections=tuple(objections),
            doubts=tuple(f"{self._deliveries[p].subject}, {verdict.reason}." for p, verdict in unusual.items()),
            idle=self._is_idle(),
            unproven=unproven(followed, spec),
            suspects=suspects(followed, spec.split) if ends_as_usual else (),
            used_files=tuple(dict.fromkeys(file.path for file in parts)),
            newest_data=self._newest_data(spec),
            identity=self._identity,
            relabelled=relabelling.share if relabelling else 0,
            eval_overlap=overlap,
            standards=self._standards(list(spoilt.values())),
            changed_since=since,
            first_current_part=part_name(len(older)),
            edits=self._plan.edits,
            reference_rows=self._plan.reference_rows,
        )
        # So that mending an unusual span is no change of known labels.
        self._joined(*SPLITS, without=[one.span.digest for one in followed if one.span.name]).write(folder)
        self._write_newest_rows(ExampleSet(f"{folder}/{NEWEST_ROWS}"), spec)
        return screening

    def _stretches(self, unusual: Mapping[int, SpanVerdict], spec: TableSpec) -> list[Stretch]:
        if spec.split.by != "time" or not spec.split.time:
            return []
        found = still_delivered(self._before.unproven, [one.digest(self._request) for one in self.kept])
        for place, verdict in unusual.items():
            delivery = self._deliveries[place]
            found.append(stretch_of(verdict, delivery, self._new_rows(delivery), spec.split.time))
        return found

    def _is_idle(self) -> bool:
        kept = {file.digest for delivery in self.kept for file in delivery.files}
        left_out = any(not verdict.used for verdict in self._verdicts.values())
        asked = bool(self._plan.edits.keys) or self._plan.forced
        return left_out and not asked and kept < set(self._request.known_files)

    def _joined(self, *splits: str, without: Collection[str] = ()) -> Digest:
        """`without` are digests of deliveries."""
        kept = ((place, self._deliveries[place]) for place in self._kept_places)
        places = (place for place, one in kept if one.split in splits and one.digest(self._request) not in without)
        return Digest.joined((self._digests[place] for place in places), self._limit)

    def _standards(self, spoilt: Sequence[SpanVerdict]) -> tuple[Agreement, ...]:
        """Should a person accept a spoilt span, it alone is the standard. Rows that the champion learnt set none."""
        if spoilt:
            return tuple(verdict.agreement for verdict in spoilt if verdict.agreement)[-spans.KEPT :]
        found = list(self._before.standards)
        for place, delivery in enumerate(self._deliveries):
            verdict = self._verdicts.get(place)
            if verdict and verdict.used and verdict.agreement and self._is_unseen(place, delivery):
                found.append(verdict.agreement)
        return tuple(found[-spans.KEPT :])

    def _is_unseen(self, place: int, delivery: Delivery) -> bool:
        if delivery.span is None:
            return self._known is not None
        return all(self._is_new(later) for later in self._deliveries[place:] if later.span is not None)

    def _newest_data(self, spec: TableSpec) -> str | None:
        if self._request.data.time and spec.newest_time is not None:
            return (datetime.date(1970, 1, 1) + datetime.timedelta(seconds=spec.newest_time)).isoformat()
        train = [delivery for delivery in self.kept if delivery.split == "train"]
        modified = max(file.modified for delivery in train for file in delivery.files)
        return train[-1].name or datetime.datetime.fromtimestamp(modified, datetime.timezone.utc).date().isoformat()

    def _write_newest_rows(self, target: ExampleSet, spec: TableSpec) -> None:
        """Of the last new span, or else the new rows; in a time split, those among them that lie in `eval`."""
        data, recent = self._request.data, []
        if data.time and data.holdout and spec.newest_time is not None:
            time, newest, holdout = data.time, spec.newest_time, seconds(data.holdout)
            recent.append(lambda table: (newest - unix_seconds(cells_of(table, time))) // holdout == 0)
        for split in ("train", "eval"):
            having = [one for one in self.kept if one.split == split and one.files[-1].path in self._with_rows]
            for delivery in ([one for one in having if self._is_new(one)] or having * (split == "train"))[-1:]:
                new = self._new_rows(delivery) if split == "train" else []
                choices = [[*new, *recent], new, recent, []] if split == "train" else [[]]
                samples = (delivery.sample(*filters) for filters in choices)
                if rows := next((rows for rows in samples if rows is not None and len(rows) >= FEWEST_ROWS), None):
                    with target.writer(split, "part") as write:
                        write(rows)


def _changed(verdict: SpanVerdict, to: str, reason: str) -> SpanVerdict:
    return verdict.model_copy(update={"verdict": to, "reason": reason, "used": False})
