import json
import subprocess
from pathlib import Path

import pytest

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from tests.ecosystem import TOOLS

pytestmark = pytest.mark.ecosystem


@pytest.mark.parametrize("place", ["disk", "bucket"])
@pytest.mark.parametrize("form", ["delta", "iceberg"])
def test_a_table_gives_the_rows_that_its_own_library_gives(read, tmp_path, request, form, place):
    location = f"{tmp_path if place == 'disk' else request.getfixturevalue('bucket')}/{form}"
    command = [TOOLS / "mlflow/bin/python", Path(__file__).with_name("write_tables.py"), form, location, tmp_path]
    steps = 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as writer:
        for expected, name in map(json.loads, writer.stdout):
            for given in {location, name}:
                rows = [row for split in read(given).everything().values() for row in split]
                found = sorted(({key: row[key] for key in expected[0]} for row in rows), key=lambda row: row["n"])
                assert found == expected
            steps += 1
            writer.stdin.write("\n")
    assert steps == 5
    if form == "iceberg":
        days = {file.span_name for file in find_files(DataConfig(train=location, window=2), "")}
        assert days == {"2024-03-02", "2024-03-03"}
