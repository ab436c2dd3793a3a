import subprocess
import sys

import pytest

from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from tests.cli import refit

JOB = "name: income\ndata:\n  train: a.csv\nmodel:\n  kind: gbdt\n  label: y\n"


@pytest.fixture
def job(tmp_path):
    def write(text=JOB, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "job.yaml"

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "  max_dept: 3\n", "line 7: model.max_dept: unknown key. Did you mean 'max_depth'?"),
        (JOB.replace("model:", "modle:"), "line 4: modle: unknown key. Did you mean 'model'?"),
        (
            JOB.replace("a.csv", "{path: a.csv, skiprows: 1}"),
            "data.train.skiprows: unknown key. Did you mean 'skip_rows'?",
        ),
        (JOB + "gate: {auc: {minimum: 1}}", "gate.auc.minimum: unknown key. Did you mean 'min'?"),
        (JOB + "gate: {bleu: {min: 1}}", "gate.bleu: this model has no such metric"),
        (JOB.replace("gbdt", "gbt"), "'gbt' is no kind of model. Did you mean 'gbdt'?"),
        (JOB.replace("  label: y\n", ""), "model.label: this key is required"),
        (JOB + "  trees: many\n", "line 7: model.trees: should be a valid integer, but is 'many'"),
        (JOB + "  label: z\n", "line 7: the key 'label' is given twice"),
        (JOB.replace("income", "../up"), "name: use up to 63 lower-case letters"),
        (JOB.replace("  kind", "\tkind"), "line 5"),
        (JOB.replace("a.csv", "a.csv\n  where: x >"), "data.where: cannot read the condition"),
        (JOB.replace("a.csv", "a.csv\n  holdout: 28d"), "need `time`"),
        (JOB.replace("gbdt\n  label: y", "wals\n  row: u\n  column: i\n  rank: 1000000"), "model.rank"),
        (JOB.replace("a.csv", "a.csv\n  time: t\n  holdout: 3M"), "data.holdout: write a length of time"),
        ("", "not a job file"),
        ("#" * 2_000_000, "larger than a job file may be"),
        (
            "a: &a [x, x, x]\n"
            + "".join(f"{'a' * n}a: &{'a' * n}a [{f'*{chr(97) * n}, ' * 9}]\n" for n in range(1, 12)),
            "repeats too much",
        ),
    ],
    ids=range(18),
)
def test_a_wrong_job_gets_one_message(job, text, message):
    result = refit("run", job(text), code=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_a_password_in_a_url_is_refused_and_not_repeated(job):
    assert "hunter2" not in refit("run", job(JOB.replace("a.csv", "s3://me:hunter2@b/a.csv")), code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_saved_on_windows(job, encoding):
    assert load_job(job(JOB.replace("\n", "\r\n"), encoding)) == load_job(job())


def test_values_stay_as_they_were_typed(job):
    data = load_job(
        job(JOB.replace("a.csv", "a.csv\n  missing: [NULL, null, 007]\n  replace: {y: {no: 0, yes: 1.0}}"))
    ).data
    assert data.missing == ("NULL", "null", "007")
    assert data.replace == {"y": {"no": "0", "yes": "1.0"}}


def test_overrides(job):
    changed = load_job(job(JOB + "  trees: 7\n"), ["model.learning_rate=1e-2", "model.exclude=[a, b]", "model.trees="])
    assert (changed.model.learning_rate, changed.model.exclude) == (0.01, ("a", "b"))
    assert changed.model.trees == load_job(job()).model.trees
    with pytest.raises(InputError, match="KEY=VALUE"):
        load_job(job(), ["trees"])


@pytest.mark.parametrize(
    "arguments", [["--help"], ["history", "JOB"], ["rollback", "JOB"], ["run", "JOB", "--set", "x=1"]]
)
def test_quick_commands_import_nothing_heavy(job, arguments):
    script = "import sys, refit_pipelines.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    arguments = [str(job()) if word == "JOB" else word for word in arguments]
    modules = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True).stdout.split()
    assert "typer" in modules
    assert not {"tensorflow", "tfx", "apache_beam", "numba", "pandas", "pyarrow"} & set(modules)


def test_a_name_with_no_value_is_not_dropped(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("name: a\ndata: {train: a.csv}\nmodel: {kind: embedding, label: y, tables: {zip: }}")
    assert list(load_job(path).model.tables) == ["zip"]
    path.write_text("name: a\ndata: {train: a.csv, replace: {x: {'?': }}}\nmodel: {kind: gbdt, label: y}")
    with pytest.raises(InputError, match=r"data\.replace\.x\.\?: this has no value"):
        load_job(path)
