"""Two nights of a job whose column names and values hold HTML: its reports, and what it tells."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.cli import refit, write_job
from tests.notify.receiver import TOKEN, VARIABLE, gauges, receiving
from tests.report.pages import Page, in_chromium

SCRIPT = "<script>console.log('ran')</script>"
IMAGE = "\"><img src=data:, onerror=console.log('ran')>"
CLOSING = "</text></svg></style></title></pre><svg onload=console.log('ran')>"
PLAIN = r"$5 or $\bad{ 価格"


def write_rows(path, cities):
    random = np.random.default_rng(0)
    size = random.normal(size=1500)
    label = np.where(size + random.normal(size=len(size)) > 0, SCRIPT, IMAGE)
    pd.DataFrame({IMAGE: size, SCRIPT: random.choice(cities, len(size)), CLOSING: label}).to_csv(path, index=False)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    job = write_job(
        folder,
        data={"train": "rows.csv", "key": [IMAGE]},
        model={"kind": "gbdt", "label": CLOSING, "trees": 30, "max_depth": 2},
        slices=[SCRIPT],
        notify={"webhook_env": VARIABLE, "prometheus": "job.prom"},
    )
    with receiving() as receiver:
        results, statuses = [], []

        def run(*arguments, code=0):
            results.append(refit("run", job, "--json", *arguments, code=code))
            found = gauges(folder / "job.prom")
            statuses.extend(key[1] for key, value in found.items() if key[0] == "refit_last_run_status" and value)

        run(code=2)
        write_rows(folder / "rows.csv", [IMAGE, PLAIN])
        run()
        write_rows(folder / "rows.csv", [IMAGE, PLAIN, CLOSING])
        run("--set", "gate.auc.min=0.999")
        report = Path(results[-1].json["report"])
        drawn = report.read_bytes()
        report.unlink()
        run("--set", "gate.auc.min=0.999", "--set", "notify.events=[rejected]")
    return SimpleNamespace(
        folder=folder, results=results, statuses=statuses, messages=receiver.messages, report=report, drawn=drawn
    )


def test_in_a_browser_no_script_runs_and_the_console_is_empty(nights, tmp_path):
    shown, console = in_chromium(nights.report)
    assert console == []
    assert not {"script", "img"} & set(shown.tags)
    assert not [name for name, _ in shown.attributes if name.startswith("on")]
    assert {SCRIPT, IMAGE, CLOSING, PLAIN} <= set(shown.texts)

    # The same check does notice markup that is let through, and the page's policy would still stop it.
    careless = tmp_path / "careless.html"
    careless.write_text(nights.report.read_text().replace("<main>", f"<main>{SCRIPT}"))
    (complaint,) = in_chromium(careless)[1]
    assert "Content Security Policy" in complaint


@pytest.mark.pipeline
def test_the_report_has_every_part(nights):
    text = Page(nights.report.read_text()).text
    parts = ["Version 2 was rejected", "Version 1 stayed in service", "Warnings", "Against the champion"]
    parts += ["Across versions", "Learning curve", "Feature importance", "Calibration", "Drift", "Step times", "Slices"]
    assert [part for part in (*parts, *nights.results[2].json["reasons"]) if part not in text] == []


@pytest.mark.pipeline
def test_an_unchanged_run_draws_the_report_that_a_kill_left_missing(nights):
    assert nights.results[-1].json["status"] == "unchanged"
    assert nights.report.read_bytes() == nights.drawn


@pytest.mark.pipeline
def test_each_ending_is_told_once(nights):
    assert nights.statuses == ["failed", "promoted", "rejected", "unchanged"]
    assert [message["status"] for message in nights.messages] == ["failed", "promoted", "rejected"]
    assert nights.messages[0]["error"] in nights.results[0].stderr


@pytest.mark.pipeline
def test_the_webhooks_url_is_nowhere(nights):
    assert not [path for path in nights.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert not any(TOKEN in result.stdout + result.stderr for result in nights.results)
