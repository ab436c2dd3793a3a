import os
import shutil
from pathlib import Path

import pytest

from refit_components.plan import RunPlan
from refit_pipelines.registry import actions
from refit_pipelines.registry.verify import ready_state
from refit_pipelines.runner.workspace import Workspace
from tests.cli import refit
from tests.registry.versions import commit, contents, path_of, served


def lose(registry, count=1):
    for name in registry.store.names("log")[-count:]:
        registry.store.remove(f"log/{name}")


def test_verify_names_a_lost_promotion_and_its_repair_deletes_nothing(registry, job):
    commit(registry)
    run = commit(registry).versions[2].run
    lose(registry)
    before = contents(registry)
    said = refit("verify", job, code=2).stderr
    assert f"version 2 (versions/{run})" in said
    assert "serving/2 is stale" in said
    assert contents(registry) == before
    assert "Published version 1 as serving/3" in refit("verify", job, "--repair").stdout
    assert served(registry) == 1
    assert before.items() < contents(registry).items()
    refit("verify", job)


def test_a_run_notices_and_uses_neither_number_again_and_keep_spares_the_files(registry, job, caplog):
    commit(registry)
    commit(registry)
    kept = [*path_of(registry, 2).rglob("*"), *Path(registry.store.location("serving/2")).rglob("*")]
    for path in kept:
        os.utime(path, (0, 0))
    lose(registry)
    ready_state(registry)
    assert ("lost an event" in caplog.text, served(registry)) == (True, 1)
    for _ in range(4):
        commit(registry)
        state = actions.clear_old(registry, keep=1)
    assert (list(state.versions), served(registry)) == ([1, 3, 4, 5, 6], 6)
    assert ["lost an event" in "".join(state.versions[number].warnings) for number in (3, 4)] == [True, False]
    assert all(path.exists() for path in kept)
    assert "was lost" in refit("rollback", job, "--to", 2, code=2).stderr


def test_an_event_that_is_lost_during_a_run_is_noticed_at_its_end(registry):
    commit(registry)
    commit(registry)
    lose(registry)
    assert commit(registry).champion == served(registry) == 3


def test_a_lost_rejection_is_noticed_though_serving_is_right(registry, job):
    commit(registry)
    commit(registry, status="rejected")
    lose(registry)
    assert "version 2" in refit("verify", job, code=2).stderr
    refit("verify", job, "--repair")
    assert registry.store.names("serving") == ["1"]


def test_a_lost_rollback_is_given_again(registry, job):
    commit(registry)
    commit(registry)
    actions.rollback(registry, None)
    lose(registry)
    assert "serving/3" in refit("verify", job, code=2).stderr
    refit("verify", job, "--repair")
    assert (served(registry), registry.state().withdrawn) == (1, {2})
    refit("verify", job)


def test_a_lost_hold_is_noticed_and_still_holds(registry, job):
    commit(registry)
    actions.hold(registry, "audit")
    lose(registry)
    assert "the `hold` of" in refit("verify", job, code=2).stderr
    assert (commit(registry).champion, registry.state().hold.reason) == (1, "audit")
    actions.resume(registry)
    lose(registry)
    assert commit(registry).champion == 3


def test_the_folder_of_a_killed_run_goes_after_a_day_and_the_log_says_so(registry):
    commit(registry)
    old, new = (f"versions/20240131-00000{second}-0123abcd/job.json" for second in "01")
    for name in (old, new):
        registry.store.create(name, b"{}")
    os.utime(registry.store.location(old), (0, 0))
    assert "20240131-000000" in actions.clear_old(registry, keep=None).events[-1].reason
    assert (registry.store.exists(old), registry.store.exists(new)) == (False, True)


def test_a_rollback_says_so_if_the_version_before_was_cleared(registry, job):
    for number in range(1, 7):
        commit(registry, anchors=number == 1)
    actions.clear_old(registry, keep=2)
    refit("rollback", job)
    assert "served before, 4, were cleared" in refit("rollback", job, code=2).stderr
    refit("rollback", job, "--to", 1)
    assert served(registry) == 1


def test_a_rollback_does_not_skip_a_version_because_the_log_never_heard_of_the_one_in_service(registry, job):
    for _ in range(3):
        commit(registry)
    lose(registry)
    assert "--repair" in refit("rollback", job, code=2).stderr
    refit("rollback", job, "--to", 1)
    assert served(registry) == 1


def test_a_run_stops_if_the_whole_log_is_gone_and_a_model_is_in_service(registry, job):
    commit(registry)
    commit(registry)
    shutil.rmtree(registry.store.location("log"))
    assert "unjudged" in refit("run", job, code=2).stderr
    refit("verify", job, "--repair")
    assert commit(registry).champion == served(registry) == 3


def test_a_lost_version_of_the_first_release_is_known_by_its_report(registry, job):
    commit(registry)
    commit(registry, status="rejected")
    path_of(registry, 2, "number").rename(path_of(registry, 2, "report.html"))
    lose(registry)
    assert "version 2" in refit("verify", job, code=2).stderr


def test_what_a_person_or_a_trial_left_is_no_fault_and_stays(registry, job):
    commit(registry)
    names = ["versions/killed/job.json", "trial/versions/run/report.html", "serving/notes.txt", "drafts/half"]
    for name in names:
        registry.store.create(name, b"{}")
        os.utime(registry.store.location(name), (0, 0))
    assert "versions/killed" in refit("verify", job, "--repair").stdout
    actions.clear_old(registry, keep=1)
    assert [name for name in names if not registry.store.exists(name)] == ["drafts/half"]


@pytest.mark.parametrize("text", ["null", "[]", "", "{}", '{"format": "2"}', '{"format": 2, "type": "version"}', None])
def test_a_damaged_event_has_a_remedy_that_works(registry, job, text):
    for _ in range(3):
        commit(registry)
    events = sorted(Path(registry.store.location("log")).iterdir())
    events[1].unlink() if text is None else events[1].write_text(text)
    for command in ("history", "run", "rollback", "report", "verify"):
        said = refit(command, job, code=2).stderr
        assert "000002.json is missing or damaged" in said
        assert "move it and every later event" in said
    for event in events[1:]:
        event.unlink(missing_ok=True)
    refit("verify", job, "--repair")
    assert (served(registry), commit(registry).champion) == (1, 4)


@pytest.mark.parametrize("text", ['{"format": 2, "type": "rollback", "versions": [7]}', None])
def test_an_event_that_cannot_follow_the_others_is_damage(registry, job, text):
    commit(registry)
    registry.store.create("log/000002.json", text.encode() if text else registry.store.read("log/000001.json"))
    assert "000002.json" in refit("history", job, code=2).stderr


def test_a_run_whose_event_was_lost_is_not_resumed(registry):
    """Its folder is named for the length of the log, which is the same again after the repair."""
    workspace = Workspace(registry)
    commit(registry)
    commit(registry, status="rejected")
    with workspace.exclusive(), workspace.claim(RunPlan(files=(), run="lost", champion=1), registry.state()) as first:
        commit(registry, run="lost", status="rejected")
    lose(registry, 2)
    with workspace.claim(RunPlan(files=(), run="new", champion=1), ready_state(registry)) as (work, plan):
        assert (work, plan.run) == (first[0], "new")
