"""Drives the command line inside the test process, so that TFX is imported once."""

import contextlib
import csv
import io
import json
import os
import tempfile
from dataclasses import dataclass
from unittest import mock

import yaml

from refit_pipelines.cli import main


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.stdout, newline="")))


@contextlib.contextmanager
def _captured(descriptor, redirect):
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as file:
        saved = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)
        try:
            with redirect(file):
                yield file
        finally:
            os.dup2(saved, descriptor)
            os.close(saved)


def refit(*arguments, code=0):
    """Runs `refit ARGUMENTS` and checks its exit code."""
    with _captured(1, contextlib.redirect_stdout) as out, _captured(2, contextlib.redirect_stderr) as err:
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        out.seek(0), err.seek(0)
        result = Result(status, out.read(), err.read())
    assert result.code == code, result.stderr
    return result


def write_job(folder, name="job", **sections):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"name": name, **sections}))
    return path


def keeping_artifacts():
    """Around a run whose work folder a test looks into afterwards."""
    return mock.patch("refit_pipelines.runner.workspace.shutil")
