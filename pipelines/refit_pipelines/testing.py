"""The contract suite: what every kind of model must do, as tests for pytest. Refit's own kinds pass the same.

class TestMine(KindContract):
    def write_job(self, folder):
        ...  # writes a small CSV file and a job file, and returns the job file's path
"""

from __future__ import annotations

import logging
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import pytest

from refit_components.runtime.progress import LOGGER
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines import api
from refit_pipelines.job.file import open_job
from refit_pipelines.serving import stored_version
from refit_pipelines.serving.batch import answers, input_file

__all__ = ["KindContract"]


class _Interrupted(BaseException):
    """Stops a run midway. It passes the pipeline's handlers of errors, as a kill would."""


class _Listener(logging.Handler):
    """Collects the messages of a run, and interrupts the run at one of them."""

    def __init__(self, interrupted_at: str | None = None) -> None:
        super().__init__()
        self._interrupted_at, self.hours = interrupted_at, 0
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        self.hours += "done" in vars(record)
        if record.getMessage().split(",")[0] == self._interrupted_at:
            raise _Interrupted

    def run(self, job: Path) -> dict[str, Any]:
        LOGGER.addHandler(self)
        try:
            return api.run(job)
        finally:
            LOGGER.removeHandler(self)


class KindContract:
    """The tests of a kind. Subclass it under a name that starts with `Test`, and give it `write_job`."""

    interrupted_at: str | None = None
    """For a kind with checkpoints, a progress message midway through training, such as `epoch 4`."""
    starts_warm: bool = True
    """Whether `warm_start` has the kind go on from the champion."""

    def write_job(self, folder: Path) -> Path:
        """Writes a job and returns its path.

        Its `data.train` must be CSV in the folder, on which the kind beats its baseline.
        """
        raise NotImplementedError

    @pytest.fixture(scope="class")
    def story(self, tmp_path_factory: pytest.TempPathFactory) -> SimpleNamespace:
        """Runs the job for all the tests: once, after an interruption if there is one, and again with a warm start."""
        folder = tmp_path_factory.mktemp("contract")
        job = self.write_job(folder)
        rows = pd.read_csv(min(job.parent.glob("*.csv")), dtype=str)[:20]
        if self.interrupted_at:
            first_try, monotonic = _Listener(self.interrupted_at), time.monotonic
            with pytest.MonkeyPatch.context() as patch, pytest.raises(_Interrupted):
                patch.setattr(time, "monotonic", lambda: monotonic() + 3600 * first_try.hours)  # a checkpoint is due
                first_try.run(job)
        first = (listener := _Listener()).run(job)
        warm = api.run(job, overrides={"model.warm_start": True})
        return SimpleNamespace(job=job, rows=rows, first=first, warm=warm, messages=listener.messages)

    def test_it_trains_to_better_than_its_baseline(self, story: Any) -> None:
        assert story.first["status"] == "promoted", story.first["reasons"]
        assert Path(story.first["report"]).exists(), story.first["warnings"]

    def test_it_resumes_from_its_checkpoint(self, story: Any) -> None:
        resumed = any(message.startswith("Training resumes") for message in story.messages)
        assert resumed == bool(self.interrupted_at), "Keep checkpoints with a Checkpointer, in `checkpoint_dir`."

    def test_it_starts_warm_from_the_champion(self, story: Any) -> None:
        assert story.first["parent"] is None
        assert story.warm["parent"] == (1 if self.starts_warm else None), story.warm["warnings"]

    def test_the_second_version_meets_the_first(self, story: Any) -> None:
        assert any("against the champion's" in reason for reason in story.warm["reasons"]), story.warm["reasons"]

    def test_the_export_reloads_and_takes_serialized_examples(self, story: Any) -> None:
        import tensorflow as tf
        import tensorflow_text  # noqa: F401

        signature = StoredModel(story.first["saved_model"]).module.signatures["serving_default"]
        outputs = signature(tf.constant([tf.train.Example().SerializeToString()] * 3))
        assert {output.shape[0] for output in outputs.values()} == {3}

    def test_a_row_s_answer_does_not_depend_on_the_other_rows(self, story: Any) -> None:
        together, alone = _answers(story.job, story.rows), _answers(story.job, story.rows[-1:])
        assert len(together) == len(story.rows)
        pd.testing.assert_frame_equal(together[-1:].reset_index(drop=True), alone, atol=1e-5)

    def test_a_program_gets_the_answers_of_a_file(self, story: Any) -> None:
        found = api.load(story.job, version=1).predict(story.rows, top=1).reset_index(drop=True)
        pd.testing.assert_frame_equal(found, _answers(story.job, story.rows), atol=1e-5, check_dtype=False)

    def test_input_without_the_model_s_columns_is_refused(self, story: Any) -> None:
        with pytest.raises(InputError, match="has no column"):
            _answers(story.job, pd.DataFrame({"this": ["a"], "that": ["b"]}))

    def test_a_bad_setting_or_file_is_refused_and_adds_no_version(self, story: Any) -> None:
        with pytest.raises(InputError, match=r"model\.nonsense: unknown key"):
            api.run(story.job, overrides={"model.nonsense": 1})
        story.job.with_name("other.txt").write_text("this,that\na,b\n")
        with pytest.raises(InputError, match=r"other\.txt"):
            api.run(story.job, overrides={"data.train": "other.txt"})
        assert len(open_job(story.job, None)[2].records()) == 2


def _answers(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """The first version's answers to the rows, as `refit predict --top 1` gives them."""
    job, folder, registry = open_job(path, None)
    rows.to_csv(name := path.with_name("input.csv"), index=False)
    with stored_version.stored_model(registry, 1) as model:
        file = input_file(job, folder, str(name))
        _, tables = answers(job, model, [file], (), (), 1, explained=False)
        return pd.concat([table.to_pandas() for table in tables], ignore_index=True)
