"""The modules beside a job: what counts as an edit, and how they reach pods and workers."""

import subprocess
import sys

import pytest
import yaml

from refit_components.runtime import transforms, user_code
from refit_components.runtime.user_code import UserModules
from refit_models.core.errors import InputError
from refit_pipelines.job.file import open_job
from refit_pipelines.runner.planning import make_plan
from tests.cli import refit, write_job

MODEL = {"kind": "gbdt", "label": "y", "preprocessing": "shop_features.night:make"}


@pytest.fixture
def job(tmp_path):
    (tmp_path / "shop_features").mkdir()
    (tmp_path / "shop_features/night.py").write_text("from . import rates\ndef make(): return 1 / rates.RATE\n")
    (tmp_path / "shop_features/rates.py").write_text("import json\nfrom shop_constants import RATE\n")
    (tmp_path / "shop_constants.py").write_text("RATE = 4  # $(HOME) {{x}}\n")
    (tmp_path / "unrelated.py").write_text("raise SystemExit\n")
    (tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    return write_job(tmp_path, data={"train": "rows.csv"}, model=MODEL)


def fingerprint(path):
    job, folder, registry = open_job(path, None)
    return make_plan(job, folder, registry, registry.state()).fingerprint


def test_an_edit_to_a_module_that_is_imported_in_turn_makes_a_new_version_and_is_what_runs(job):
    first = fingerprint(job)
    assert user_code.resolve(MODEL["preprocessing"], "key")() == 0.25
    job.with_name("unrelated.py").write_text("")
    assert fingerprint(job) == first
    job.with_name("shop_constants.py").write_text("RATE = 5  # $(HOME) {{x}}\n")
    assert fingerprint(job) != first
    assert user_code.resolve(MODEL["preprocessing"], "key")() == 0.2


def test_an_edit_to_an_installed_module_makes_a_new_version(job, tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(elsewhere := tmp_path_factory.mktemp("installed"))
    job = write_job(job.parent, data={"train": "rows.csv"}, model=MODEL | {"preprocessing": "shop_installed:make"})
    found = set()
    for text in ("a = 1", "a = 2"):
        (elsewhere / "shop_installed.py").write_text(text)
        found.add(fingerprint(job))
    assert len(found) == 2


def test_a_syntax_error_names_its_line(job):
    job.with_name("shop_constants.py").write_text("\nRATE = = 4\n")
    open_job(job, None)
    with pytest.raises(InputError, match=r'(?s)shop_constants.py", line 2.*SyntaxError'):
        user_code.resolve(MODEL["preprocessing"], "key")


def elsewhere(program, **options):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, **options).stdout.decode()


@pytest.mark.pipeline
@pytest.mark.parametrize("target", ["kubeflow", "vertex"])
def test_every_compiled_step_gets_the_modules_and_shows_their_lines(job, target, monkeypatch):
    job.with_name("shop_constants.py").write_text("RATE = 0\n")
    result = refit("compile", job, "--image", "i", "--target", target, "--output", package := job.with_name("p.yaml"))
    assert "does not travel" not in result.stderr
    executors = next(yaml.safe_load_all(package.read_text()))["deploymentSpec"]["executors"].values()
    (text,) = {
        next(entry["value"] for entry in executor["container"]["env"] if entry["name"] == user_code.VARIABLE)
        for executor in executors
    }
    monkeypatch.setenv(user_code.VARIABLE, text)
    assert set(UserModules.from_environment().packages) == {"shop_features", "shop_constants"}
    said = elsewhere(f"""from refit_components.runtime.user_code import *
UserModules.from_environment().install()
try: resolve({MODEL["preprocessing"]!r}, "key")()
except Exception as error: print(explained(error))""")
    assert "return 1 / rates.RATE" in said and "ZeroDivisionError" in said


@pytest.mark.pipeline
def test_compile_says_how_to_bring_a_module_that_does_not_travel(job):
    options = "--image", "i", "--output", job.with_name("p.yaml"), "--set", "model.preprocessing=tests.cli:refit"
    assert "RUN pip install" in refit("compile", job, *options).stderr


@pytest.mark.pipeline
def test_a_beam_worker_gets_them_with_its_work(job):
    open_job(job, None)
    packed = transforms._pack(user_code.resolve(MODEL["preprocessing"], "key"))
    program = (
        "import sys; from refit_components.runtime.transforms import _unpack; print(_unpack(sys.stdin.buffer.read())())"
    )
    assert elsewhere(program, input=packed) == "0.25\n"
