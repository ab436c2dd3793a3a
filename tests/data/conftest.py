import gzip
import itertools
from dataclasses import dataclass

import pyarrow as pa
import pytest

from refit_components.data.config import DataConfig
from refit_components.data.examples import ExampleSet
from refit_components.data.files import SPLITS, find_files
from refit_components.data.ingest.stages import ingest
from refit_components.data.spec import IngestRequest
from refit_components.kind import model_config
from refit_components.runtime.stages import Workers


@dataclass
class Ingested:
    examples: ExampleSet

    @property
    def spec(self):
        return self.examples.spec

    def split(self, name):
        tables = list(self.examples.tables(name, self.spec.columns))
        return pa.concat_tables(tables).to_pylist() if tables else []

    def column(self, name, split="eval"):
        return [row[name] for row in self.split(split)]

    def everything(self):
        return {name: self.split(name) for name in SPLITS}


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return name

    return write_file


@pytest.fixture
def read(tmp_path):
    """ExampleGen's work without Beam. Every call in a test shares one cache, as a job's nights do."""
    numbers = itertools.count()

    def read_files(train, *, model=(), after=None, as_of=None, cache="cache", **data):
        config = DataConfig(train=train, **data)
        roles = model_config({"kind": "gbdt", "label": "label", **dict(model)}).roles()
        request = IngestRequest(config, roles, pinned=after and after.spec, last_split=after and after.spec.split)
        output = tmp_path / f"examples-{next(numbers)}"
        ingest(request, find_files(config, str(tmp_path), as_of, str(tmp_path)), output, tmp_path / cache, Workers())
        return Ingested(ExampleSet(output))

    return read_files


@pytest.fixture
def read_whole(write, read):
    """Reads one file as both train and eval, so that `eval` holds its rows in order."""

    def read_text(content, name="rows.csv", **options):
        return read(write(f"a/{name}", content), eval=write(f"b/{name}", content), **options)

    return read_text
