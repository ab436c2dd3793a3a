"""The table of file formats."""

from typing import get_args

import pytest

from refit_components.data.config import FileFormat, FormatName
from refit_components.data.files import DataFile
from refit_components.data.formats.choice import FORMATS, format_of


def test_a_job_can_name_every_format_and_no_other():
    assert set(get_args(FormatName)) == set(FORMATS)


@pytest.mark.parametrize(
    ("path", "stated", "expected"),
    [
        ("rows.PQ", None, "parquet"),
        ("rows.ndjson.zst", None, "jsonl"),
        ("data_tfrecord-00000-of-00004.gz", None, "tfrecord"),
        ("old.parquet/rows", None, "csv"),
        ("rows.json", "tsv", "tsv"),
        ("rows.xlsx", "parquet", "csv"),
    ],
)
def test_the_job_or_else_the_extension_selects_the_format(path, stated, expected):
    assert format_of(DataFile(path=path, format=FileFormat(format=stated))) == expected
