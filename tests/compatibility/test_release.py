"""What a release promised still holds: its surface, and its checkpoints. `record_release.py` records both.

A failure here means that users of that release would break. Keep the old name working; never edit the record.

These tests lack the `pipeline` marker, which would repeat them on the other TFX stack: a checkpoint's fingerprint
covers first weights and subwords, which other versions of Keras and SentencePiece need not reproduce.
"""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from tests.cli import refit
from tests.compatibility import runs, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.yaml"))
FIRST_LOSS = 123.0
"""No training comes to this loss, so a learning curve that starts with it was read from a checkpoint."""


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def released(release):
    return yaml.safe_load((release / "surface.yaml").read_bytes())


@pytest.fixture(scope="module", params=runs.KINDS)
def resumed(request, release, tmp_path_factory):
    """A run whose Trainer finds the release's checkpoint."""
    kind, folder = request.param, tmp_path_factory.mktemp("resumed")
    shutil.unpack_archive(release / "interrupted" / f"{kind}.zip", folder)
    job, messages = folder / "job.yaml", []
    expected = json.loads((folder / "uninterrupted.json").read_bytes())
    settings = yaml.safe_load(job.read_bytes())
    settings["data"]["key"] = runs.released_key(job)
    job.write_text(yaml.safe_dump(settings))
    if kind == "gbdt":
        _mark_first_loss(folder / "checkpoints/ensemble.npz")
        expected["curve"][1][0] = FIRST_LOSS

    def listener(record):
        if vars(record).get("started") == "train":
            shutil.copytree(folder / "checkpoints", runs.checkpoint_folder(job))
        messages.append(record.getMessage())

    with runs.listening(listener):
        record = refit("run", job, "--json").json
    return SimpleNamespace(kind=kind, job=job, record=record, messages=messages, expected=expected)


def _mark_first_loss(checkpoint):
    """Trees report the checkpoint's rounds again, so their messages cannot tell a resumed run from a fresh one."""
    with np.load(checkpoint) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    header["notes"]["progress"]["curve"][0][0] = FIRST_LOSS
    np.savez(checkpoint, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def assert_nothing_lost(released, current):
    lost = surface.losses(released, current)
    assert not lost, "\n".join(lost)


def test_a_release_is_recorded():
    assert RELEASES


def test_commands_and_flags(released):
    assert_nothing_lost(released["commands"], surface.commands())
    assert_nothing_lost(released["console scripts"], surface.console_scripts())


def test_job_keys(released):
    assert_nothing_lost(released["job keys"], surface.job_keys())


def test_exported_names(released):
    assert_nothing_lost(released["exported names"], surface.python_names(surface.exported_names()))


def test_stored_paths(released):
    assert_nothing_lost(released["stored paths"], surface.python_names(released["stored paths"]))


def test_training_goes_on_from_the_checkpoint(resumed):
    if resumed.kind == "gbdt":
        assert runs.result(resumed.record)["curve"][1][0] == FIRST_LOSS
    else:
        counts = [re.match(r"(?:epoch|sweep|step) (\d+)", message) for message in resumed.messages]
        assert min(int(count[1]) for count in counts if count) > 1


def test_resumed_training_ends_as_uninterrupted_training_did(resumed):
    found, expected = runs.result(resumed.record), resumed.expected
    assert found["status"] == expected["status"]
    assert {name: found["metrics"][name] for name in expected["metrics"]} == pytest.approx(
        expected["metrics"], rel=1e-4
    )
    np.testing.assert_allclose(found["curve"], expected["curve"], rtol=1e-4)


def test_record_fields_and_signatures(released, resumed):
    records = [resumed.record, *runs.later_records(resumed.job, resumed.kind)]
    assert_nothing_lost(released["kinds"][resumed.kind], surface.stored_by(resumed.job, records))


@pytest.mark.parametrize(
    ("current", "lost"),
    [
        ({"fit": {"rows": "1. required", "seed": "= 0", "new": "= 1"}, "other": {"rows": "1. required"}}, []),
        ({"fit": {"rows": "1. required"}}, ["fit > seed: gone"]),
        ({"fit": {"rows": "1. required", "seed": "= 1"}}, ["fit > seed: was '= 0', is '= 1'"]),
        ({"fit": {"rows": "1. required", "seed": "= 0", "new": "required"}}, ["fit > new: new, and required"]),
    ],
)
def test_only_optional_additions_pass(current, lost):
    assert surface.losses({"fit": {"rows": "1. required", "seed": "= 0"}}, current) == lost
