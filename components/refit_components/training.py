"""What a kind's `run_fn` trains with: its settings, its rows, the champion, and a place for the result.

`TrainingContext` makes all of these from the `FnArgs` of TFX's Trainer.
"""

from __future__ import annotations

import itertools
import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, dirname
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from refit_components.data.examples import ExampleSet, read_examples
from refit_components.data.hashes import mix
from refit_components.data.spec import KEY, RECENCY
from refit_components.data.values.cells import firsts
from refit_components.features.plan import SlotPlan, read_vocabularies
from refit_components.features.transformed_examples import slot_rows
from refit_components.features.vocabularies import HELD_OUT
from refit_components.figures import ReportFigure
from refit_components.kind import ModelConfig, model_section
from refit_components.plan import SETTINGS_FILE
from refit_components.runtime import progress
from refit_components.runtime.requirements import require_device
from refit_components.runtime.storage import LocalCopy, Store, local_copy
from refit_components.stored_model import StoredModel
from refit_components.training_notes import TrainingNotes
from refit_models.core.config import Config
from refit_models.core.errors import InputError
from refit_models.core.mirrored_group import this_group
from refit_models.slots import SlotRows

Settings = TypeVar("Settings", bound=ModelConfig)
_LOOK_SECONDS = 2.0  # between two looks for new checkpoints


@dataclass(frozen=True)
class TrainingBatch:
    """Some rows of one split. Every field has one entry for each row."""

    slots: SlotRows
    carried: pa.Table
    """The columns of `Roles.carried`, typed."""
    recency: np.ndarray | None
    """Each row's weight under `data.half_life`."""
    keys: np.ndarray
    """The int64 hash of each row's split key."""


class Recipe(Config):
    """What a final fit repeats, on all the rows, of the model that the gate judged."""

    chosen: dict[str, Any]
    """What that model's training settled by itself, as it told `finish`."""
    growth: float
    """All the rows, over those of its `train` and `validation`."""


class TrainingContext(Generic[Settings]):
    """Everything that one training reads and writes. A `run_fn` makes one, reads `batches`, and calls `finish`.

    The Trainer's `custom_config` holds the hyperparameters, which go on top of the `model` that Slots was given. It
    may also have a `checkpoint_dir` and a `recipe`. Any of the Trainer's paths may be a bucket's URL.
    """

    def __init__(self, fn_args: Any, settings: type[Settings]) -> None:
        if not fn_args.transform_graph_path:
            raise InputError("Refit's run_fn needs the Trainer's `transform_graph` and `examples` from Slots.")
        require_device()
        self.group = this_group()
        """Only its chief writes to `log_dir`, `checkpoint_dir` and `output`, and calls `finish`."""
        graph = local_copy(f"{fn_args.transform_graph_path}/refit")
        overrides = dict(fn_args.custom_config or {})
        self._logs, self._model = LocalCopy(fn_args.model_run_dir), LocalCopy(fn_args.serving_model_dir)
        self._checkpoints = CheckpointFolder(
            overrides.pop("checkpoint_dir", None) or f"{fn_args.model_run_dir}/checkpoints"
        )
        self.log_dir = self._logs.path
        """For TensorBoard."""
        self.checkpoint_dir = self._checkpoints.path
        """A run that was killed finds here what it wrote for the same data and settings. It may not exist yet."""
        recipe = overrides.pop("recipe", None)
        self.recipe = Recipe.model_validate(recipe) if recipe else None
        """Set in a final fit, which learns every row and searches for nothing. Its `train` holds the judged model's
        `train` and `validation`, its `validation` holds that model's `eval`, and it has no `eval`."""
        self.plan = SlotPlan.read(graph)
        section = json.loads(self.plan.model) | overrides
        given = settings.model_validate(section)
        self.config = cast(Settings, given.inlined())
        if self.config is not given:
            section = model_section(self.config)
        self.vocabularies = read_vocabularies(graph)
        self.output = StoredModel(self._model.path)
        """Where the model goes. A kind keeps its own files in `output.assets`."""
        if self.group.is_chief:
            Store(graph).download("", self.output.assets)
            (self.output.assets / SETTINGS_FILE).write_text(json.dumps(section))
        self._warm = False
        self.parent = self._parent(fn_args.base_model)
        """The champion, if the job asks for a warm start and it is of this kind. See also `start_cold`."""
        self._files, self._carve = _split_files(fn_args)

    def _parent(self, path: str | None) -> StoredModel | None:
        """The champion, if a warm start from it is wanted and allowed."""
        if not (self.config.warm_start and path and (parent := StoredModel(path)).exists):
            return None
        if not parent.is_described or parent.plan.foreign or parent.config.kind != self.config.kind:
            self.start_cold("the champion is another kind of model")
        elif not self.plan.table.split.holds_out_from(parent.plan.table.split):
            self.start_cold("the split has changed, so the champion may have learnt today's eval rows")
        elif _centres(parent.plan, self.plan) != _centres(self.plan, parent.plan):
            self.start_cold("a column of large numbers is now centred, so its slot has another meaning")
        else:
            self._warm = True
            return parent
        return None

    def advance(self, done: int, total: int | None, message: str) -> None:
        """Moves the step's progress bar."""
        progress.advance(done, total, message)

    def start_cold(self, reason: str) -> None:
        """Gives up the warm start, and warns with the reason why the parent cannot be used."""
        self.parent, self._warm = None, False
        progress.warn(f"No warm start: {reason}.")

    def renumbering(self, slot: str) -> np.ndarray:
        """For each of the parent's ids in a slot, today's id, or -1. The id of unseen values maps to today's."""
        assert self.parent
        today = self.vocabularies[slot]
        ids = pc.index_in(self.parent.vocabularies[slot], value_set=today).fill_null(-1).to_numpy()
        return np.append(ids, len(today)).astype(np.int32)

    @property
    def learnt_splits(self) -> tuple[str, ...]:
        """The splits to learn from. `validation` is kept out of training, except in a final fit."""
        return ("train", "validation") if self.recipe else ("train",)

    def _tables(self, split: str) -> Iterator[pa.Table]:
        """This worker's shard of a split, as the tables that Slots stored."""
        counts = [_count_rows(path) for path in self._files[split]]
        # The shard is a range of rows over all the files, and `first` is where each file starts in that count.
        shard = self.group.shard(sum(counts))
        for path, first in zip(self._files[split], itertools.accumulate(counts, initial=0), strict=False):
            for table in read_examples(path, None, range(shard.start - first, shard.stop - first)):
                if self._carve and split != "eval":
                    # A tenth of train, chosen by each row's key, so that it is the same tenth every night.
                    keys = firsts(table[KEY].combine_chunks()).to_numpy().view(np.uint64)
                    table = table.filter((mix(keys) % np.uint64(10) == 0) == (split == "validation"))
                if len(table):
                    yield table

    def batches(self, split: str) -> Iterator[TrainingBatch]:
        """Yields this worker's shard of a split, in file order and up to 65,536 rows at a time. It may be empty.

        Never learn from `eval`.
        """
        carried = self.config.roles().carried_in(self.plan.table)
        for table in _read_ahead(self._tables(split)):
            columns = {name: firsts(table[name].combine_chunks()) for name in carried}
            recency = firsts(table[RECENCY].combine_chunks()).to_numpy() if RECENCY in table.column_names else None
            keys = firsts(table[KEY].combine_chunks()).to_numpy()
            yield TrainingBatch(slot_rows(table, self.plan.layout), pa.table(columns), recency, keys)

    def finish(
        self,
        module: tf.Module,
        signatures: Mapping[str, Any],
        chosen: Mapping[str, Any] | None = None,
        figures: tuple[ReportFigure, ...] = (),
    ) -> None:
        """Exports the model. `chosen` holds what training settled by itself, as JSON values, for the record."""
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(self.output.path), signatures=dict(signatures), options=options)
        TrainingNotes(warm=self._warm, chosen=dict(chosen or {}), figures=figures).write(self.log_dir)
        self._checkpoints.close()
        self._logs.upload()
        self._model.upload()


def _read_ahead(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same tables, each read on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = reader.submit(next, tables, None)
            yield table


def _centres(plan: SlotPlan, other: SlotPlan) -> dict[str, float]:
    """The centres of those of a plan's columns that the other has too."""
    return {one.name: one.centre for one in plan.table.columns if one.centre is not None and one.name in other.table}


def _count_rows(path: str) -> int:
    with Store(path).open() as stream:
        return int(pq.read_metadata(stream).num_rows)


def _split_files(fn_args: Any) -> tuple[dict[str, list[str]], bool]:
    """The files of each split, and whether validation must be carved out of train."""

    def files(folders: list[str]) -> list[str]:
        return [f"{folder}/{name}" for folder in folders for name in Store(folder).files() if name.endswith(".parquet")]

    train, handed = ([dirname(pattern) for pattern in side] for side in (fn_args.train_files, fn_args.eval_files))
    examples = ExampleSet(dirname(train[0]))
    validation = [folder for folder in handed if basename(folder).removeprefix("Split-") not in HELD_OUT]
    found = {"train": files(train), "validation": files(validation) or examples.files("validation")}
    carve = not validation and not found["validation"]
    return found | {"eval": examples.files("eval")} | ({"validation": found["train"]} if carve else {}), carve


class CheckpointFolder(LocalCopy):
    """A local folder of checkpoints that is mirrored to its location, so that another machine can resume.

    It starts with the bucket's checkpoints. A thread uploads each new one, so that training does not wait.
    """

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._closed = threading.Event()
        if self.store:
            self.download()
            # The thread holds no reference to this object, so that dropping the object ends the thread.
            arguments = (self.path, self.store, _checkpoint_times(self.path), self._closed)
            threading.Thread(target=_upload_changes, args=arguments, daemon=True).start()
            weakref.finalize(self, self._closed.set)

    def close(self) -> None:
        """Stops the uploads."""
        self._closed.set()


def _checkpoint_times(folder: Path) -> set[tuple[Path, int]]:
    """Each checkpoint with the time of its last change. One that is still being written has another suffix."""
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*.npz")}


def _upload_changes(folder: Path, store: Store, uploaded: set[tuple[Path, int]], closed: threading.Event) -> None:
    while not closed.wait(_LOOK_SECONDS):
        try:
            found = _checkpoint_times(folder)
            changed, uploaded = found - uploaded, found
            for path, _ in changed:
                with store.replacing(path.relative_to(folder).as_posix()) as draft:
                    os.link(path, draft)  # which the next checkpoint does not replace
        except Exception as error:  # no reason to lose the training, and the next one may get through
            if not closed.is_set():
                progress.warn(f"A checkpoint did not reach {store.location()}: {error}")
