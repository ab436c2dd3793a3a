"""What holds on S3 holds on Google Cloud Storage."""

import fsspec
import pytest

from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from tests.cli import refit
from tests.gs.conftest import FORBIDDEN
from tests.s3.test_registry import (  # noqa: F401
    job,
    registry,
    test_a_file_is_written_once,
    test_a_lost_event_and_a_damaged_champion_are_found_and_repaired,
    test_clearing_spares_the_anchor_the_champion_and_its_predecessor,
    test_folders_go_up_and_down_and_are_removed_alone,
    test_of_racing_writers_one_wins_and_knows_it,
    test_racing_runs_all_reach_the_log_and_one_is_promoted,
)


def test_a_large_file_is_written_once_too(root):
    """gcsfs sends it by another kind of upload."""
    store, content = Store(root), bytes(range(256)) * 24_000
    assert [store.create("a", content), store.create("a", content[::-1])] == [True, False]
    assert store.read("a") == content


def test_tensorflow_s_marks_of_folders_are_no_files(root):
    store = Store(f"{root}/model")
    store.create("variables/index", b"text")
    for folder in ("", "variables/", "assets/"):
        fsspec.filesystem("gs").pipe_file(f"{root}/model/{folder}", b"")
    assert store.files() == ["variables/index"]


def test_a_missing_or_a_forbidden_bucket_is_no_empty_history(bucket, job):  # noqa: F811
    assert "does not exist" in refit("history", job, "--root", "gs://absent/models", code=2).stderr
    assert "credentials" in refit("history", job, "--root", f"gs://{FORBIDDEN}/models", code=2).stderr
    with pytest.raises(InputError, match="credentials"):
        Store(f"gs://{FORBIDDEN}/models").create("a", b"text")
