"""A kind in a package of its own."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from refit_components.kind import model_config
from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from tests.cli import refit, write_job

pytestmark = pytest.mark.pipeline
PACKAGE = Path(__file__).parents[2] / "pipelines/examples/refit-ridge"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(PACKAGE, folder / "source")
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    command = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder / "site", source]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        yield


class TestInstalledRidge(runpy.run_path(str(PACKAGE / "test_ridge.py"))["TestRidge"]):
    def test_it_finds_the_noise(self, story):
        assert story.first["metrics"]["rmse"] == pytest.approx(50, rel=0.2)

    def test_its_name_stands_for_its_job_file(self, story):
        asked = "--input", story.job.with_name("flats.csv"), "--root", story.job.with_name(".refit")
        assert refit("predict", "rents", *asked).stdout == refit("predict", story.job, *asked).stdout

    def test_a_flag_of_another_kind_is_refused(self, story):
        result = refit("predict", story.job, "--input", story.job.with_name("flats.csv"), "--shap", code=2)
        assert "--shap: a model of the kind ridge has no such option" in result.stderr


def test_the_package_is_short():
    files = [PACKAGE / "pyproject.toml", *PACKAGE.glob("*.py"), *PACKAGE.glob("refit_ridge/*.py")]
    assert sum(len(path.read_text().splitlines()) for path in files) < 150


def test_a_kind_beside_the_job_is_named_by_its_module_and_has_its_keys_checked(tmp_path):
    (tmp_path / "My_kinds.py").write_text("from refit_ridge import KIND as Ridge\n")
    job = write_job(tmp_path, data={"train": "a.csv"}, model={"kind": "My_kinds:Ridge", "label": "y", "l2": 3})
    assert load_job(job).model.l2 == 3
    with pytest.raises(InputError, match=r"model.l3: unknown key.*l2"):
        load_job(job, ["model.l3=1"])


@pytest.mark.parametrize(
    ("kind", "message"),
    [("rigde", "ridge"), ("refit_ridge:RidgeConfig", "plugin.Kind"), ("nowhere:KIND", "cannot import")],
)
def test_what_is_no_kind(kind, message):
    with pytest.raises(InputError, match=message):
        model_config({"kind": kind})
