import base64
import json
import logging
import math
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from refit_models.core.errors import InputError
from refit_pipelines import notify
from refit_pipelines.job.config import NotifyConfig
from refit_pipelines.kubeflow import step
from refit_pipelines.notify import notify_failure, notify_verdict, notifying_failure
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import Registry
from refit_pipelines.runner.workspace import Workspace
from tests.cli import refit, write_job
from tests.notify.receiver import TOKEN, VARIABLE, gauges, receiving
from tests.stored_versions import add_version

HOOK = NotifyConfig(webhook_env=VARIABLE)
SUCCESS = ("refit_last_success_timestamp_seconds",)


@pytest.fixture
def receiver(monkeypatch, caplog):
    monkeypatch.setattr(notify, "PAUSES", (0, 0, 0))
    caplog.set_level(logging.DEBUG)
    with receiving() as server:
        yield server


@pytest.fixture
def registry(tmp_path):
    return Registry(str(tmp_path / ".refit"), "job")


def test_a_verdict_is_its_record_and_a_text_for_chat(receiver, registry):
    record = add_version(registry, "rejected", reasons=["Worse where city is '<!channel>'."], warnings=["Drift."])
    notify_verdict(HOOK, registry, record)
    text = "job version 1 was rejected.\nWorse where city is '&lt;!channel&gt;'.\nWarning: Drift."
    assert receiver.messages == [record.as_dict() | {"text": text}]
    assert receiver.headers[0]["Content-Type"] == "application/json"


def test_a_verdict_that_did_not_arrive_is_sent_by_the_next_run_and_then_never_again(receiver, registry):
    record, receiver.answers = add_version(registry), [503] * 3
    notify_verdict(HOOK, registry, record)
    assert len(receiver.messages) == 3
    for _ in range(2):
        notify_verdict(HOOK, registry, record.unchanged())
    assert receiver.messages == receiver.messages[:1] * 4


def test_only_the_chosen_events_are_sent(receiver, registry):
    config = NotifyConfig(webhook_env=VARIABLE, events="rejected")
    notify_verdict(config, registry, add_version(registry))
    notify_verdict(config, registry, add_version(registry, "rejected"))
    notify_failure(config, registry, "Out of memory")
    assert [message["status"] for message in receiver.messages] == ["rejected"]


@pytest.mark.parametrize(("error", "said"), [(InputError("No file."), "No file."), (KeyError("x"), "KeyError: 'x'")])
def test_a_failure_says_why(receiver, registry, error, said):
    notify_failure(HOOK, registry, error)
    assert receiver.messages == [
        {"text": f"A run of job failed.\n{said}", "job": "job", "status": "failed", "error": said}
    ]


def test_a_password_in_the_url_is_sent_as_basic_authentication(receiver, registry, monkeypatch):
    monkeypatch.setenv(VARIABLE, receiver.url.replace("//", "//me:p%40ss@") + "?channel=1")
    notify_failure(HOOK, registry, "Out of memory")
    assert receiver.headers[0]["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    ("answers", "calls", "warning"),
    [([429, 500], 3, None), ([500] * 3, 3, "HTTP 500"), ([404], 1, "HTTP 404"), ([302], 1, "HTTP 302")],
)
def test_only_passing_trouble_is_retried(receiver, registry, caplog, answers, calls, warning):
    receiver.answers = list(answers)
    notify_failure(HOOK, registry, "Out of memory")
    assert len(receiver.messages) == calls
    assert warning in caplog.text if warning else not caplog.text
    assert TOKEN not in caplog.text


def test_a_webhook_that_never_answers_is_given_up(receiver, registry, caplog, monkeypatch):
    monkeypatch.setattr(notify, "DEADLINE", 0.2)
    receiver.answers = [None]
    notify_failure(HOOK, registry, "Out of memory")
    assert "The webhook was not told of the failure" in caplog.text


@pytest.mark.parametrize(
    ("url", "warning"),
    [
        ("", "is not set"),
        (f"hooks/{TOKEN}", "starts with https://"),
        (f"http://127.0.0.1:{{port}}/{TOKEN} x", "malformed"),
        (f"http://127.0.0.1:{{port}}/{TOKEN}", "ConnectionRefusedError"),
    ],
)
def test_a_bad_url_is_a_warning_that_does_not_show_it(receiver, registry, caplog, monkeypatch, url, warning):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv(VARIABLE, url.format(port=deaf.getsockname()[1]))
        notify_verdict(HOOK, registry, add_version(registry))
    assert warning in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("key", ["webhook_env", "webhook"])
def test_a_url_in_the_job_file_is_refused_and_not_shown(tmp_path, key):
    notify = {key: f"https://hooks.invalid/{TOKEN}"}
    job = write_job(tmp_path, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "y"}, notify=notify)
    message = refit("history", job, code=2).stderr
    assert "webhook_env" in message
    assert TOKEN not in message


def test_the_text_file_has_the_champion_and_the_newest_version(registry, tmp_path):
    path = tmp_path / "new" / "job.prom"
    add_version(registry, loss=0.25)
    actions.hold(registry, "")
    notify_verdict(NotifyConfig(prometheus=str(path)), registry, add_version(registry, "rejected", None))
    found = gauges(path)
    assert {key[1] for key, value in found.items() if key[0] == "refit_last_run_status" and value} == {"rejected"}
    assert (found["refit_version", "champion"], found["refit_version", "newest"]) == (1, 2)
    assert found["refit_metric", "log_loss", "champion"] == 0.25
    assert math.isnan(found["refit_metric", "log_loss", "newest"])
    assert found["refit_promotions_held",] == 1
    assert list(path.parent.iterdir()) == [path]


def test_a_failure_keeps_the_last_success_even_without_the_registry(registry, tmp_path, monkeypatch):
    path = tmp_path / "job.prom"
    config = NotifyConfig(prometheus=str(path))
    notify_failure(config, registry, "No file")
    assert gauges(path)[SUCCESS] == 0
    record, tomorrow = add_version(registry), round(time.time()) + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    notify_verdict(config, registry, record.unchanged())
    monkeypatch.setattr(time, "time", lambda: tomorrow + 60)
    Path(registry.store.location("log/000001.json")).write_text("{")
    notify_failure(config, registry, "The log is damaged")
    found = gauges(path)
    assert (found[SUCCESS], found["refit_last_run_timestamp_seconds",]) == (tomorrow, tomorrow + 60)
    assert found["refit_last_run_status", "failed"] == 1


def test_a_text_file_that_cannot_be_written_does_not_stop_the_webhook(receiver, registry, tmp_path, caplog):
    notify_verdict(NotifyConfig(webhook_env=VARIABLE, prometheus=str(tmp_path)), registry, add_version(registry))
    assert "was not written" in caplog.text
    assert len(receiver.messages) == 1


def test_sigterm_reaches_the_webhook_and_prometheus_and_still_ends_the_run(receiver, registry, tmp_path):
    notify = {"webhook_env": VARIABLE, "prometheus": "job.prom"}
    job = write_job(tmp_path, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "y"}, notify=notify)
    command = [sys.executable, "-c", "from refit_pipelines.cli import main; main()", "run", job]
    with Workspace(registry).exclusive(), subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert "waiting" in run.stderr.readline()
        run.terminate()
        assert run.wait(60) == -signal.SIGTERM
    assert [(message["status"], "SIGTERM" in message["error"]) for message in receiver.messages] == [("failed", True)]
    assert gauges(tmp_path / "job.prom")["refit_last_run_status", "failed"] == 1


def test_a_programs_own_handler_of_sigterm_stays_in_charge(receiver, registry):
    with notifying_failure(HOOK, registry):
        pass
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with pytest.raises(SystemExit), notifying_failure(HOOK, registry):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert previous == signal.SIG_DFL
    assert "SIGTERM" in receiver.messages[0]["error"]


@pytest.mark.pipeline
def test_a_step_in_a_pod_tells_of_sigterm_while_it_waits_for_its_workers(receiver, registry, monkeypatch):
    """Their launcher has a handler of its own, which exits with this status."""
    monkeypatch.setattr(step, "_execute", lambda *_: sys.exit(128 + signal.SIGTERM))
    job = {"name": "job", "data": {"train": "a.csv"}, "model": {"kind": "gbdt", "label": "y"}}
    with pytest.raises(SystemExit):
        step.run_step("train", json.dumps(job | {"notify": {"webhook_env": VARIABLE}}), registry.root, ".", {}, {})
    assert ["SIGTERM" in message["error"] for message in receiver.messages] == [True]
