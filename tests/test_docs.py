"""The docs' examples work, and the generated pages are current. `make docs` checks the links of the manual."""

import re
import runpy
from pathlib import Path

import jsonschema
import pytest
import yaml

from refit_pipelines.job.file import job_schema, load_job
from refit_pipelines.registry.record import Record
from refit_pipelines.report.backtest import Night
from tests.pipeline.shop import orders

REPOSITORY = Path(__file__).parents[1]
OUTSIDE_THE_SITE = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md"]
PAGES = [*OUTSIDE_THE_SITE, *sorted(REPOSITORY.glob("docs/**/*.md"))]
REFERENCE = runpy.run_path(str(REPOSITORY / "scripts/write_reference.py"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


JOBS = {f"{page.name}-{i}": text for page in PAGES for i, text in enumerate(blocks(page, "yaml"))}
JOBS |= {path.name: path.read_text() for path in sorted(REPOSITORY.glob("pipelines/examples/*.yaml"))}


@pytest.mark.parametrize("name", JOBS)
def test_every_job_loads_and_fits_the_schema(name, tmp_path):
    # A page may show just the sections that it is about.
    settings = {"name": "job", "data": {"train": "a.csv"}, "model": {"kind": "gbdt", "label": "y"}} | yaml.safe_load(
        JOBS[name]
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(settings))
    load_job(tmp_path / "job.yaml")
    jsonschema.validate(settings, job_schema())


def test_the_schema_refuses_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            {"name": "a", "data": {"train": "a"}, "model": {"kind": "gbdt", "label": "y", "rank": 3}}, job_schema()
        )


def test_the_generated_pages_are_current():
    for path, text in REFERENCE["pages"]().items():
        assert path.read_text() == text, "run scripts/write_reference.py"


@pytest.mark.parametrize("output", [Record, Night])
def test_every_field_of_the_json_is_explained(output):
    shown = re.findall(r"`(\w+)`", (REPOSITORY / "docs/reference/outputs.md").read_text())
    assert set(output.model_fields) <= set(shown)


@pytest.mark.parametrize("page", OUTSIDE_THE_SITE, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in map(REFERENCE["anchor"], re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)), anchor


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["my_script.py", "-v", "--its-own-flag"])
    orders(1500, 0)[["unit price", "discount", "returned"]].to_csv("customers.csv", index=False)
    Path("job.yaml").write_text("name: job\ndata: {train: customers.csv}\nmodel: {kind: gbdt, label: returned}\n")
    exec(blocks(REPOSITORY / "docs/commands.md", "python")[0], names := {})
    assert (names["record"]["status"], len(names["answers"])) == ("promoted", 1500)
