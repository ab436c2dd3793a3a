from unittest import mock

import pytest

from refit_components.data import ranges
from refit_components.data.ingest import stages
from refit_components.data.reader import Reader
from refit_models.core.errors import InputError


def table(rows):
    return "size,label\n" + "".join(f"{row},{row % 2}\n" for row in range(rows))


def row_count(ingested):
    return sum(ingested.spec.rows.values())


def test_a_whole_entry_is_used(write, read):
    first = read(write("rows.csv", table(450))).everything()
    with mock.patch.object(stages, "write_shard", side_effect=AssertionError):
        assert read("rows.csv").everything() == first


@pytest.mark.parametrize("pattern", ["*.json", "*.arrow"])
@pytest.mark.parametrize("kept", [None, 0, -8])
def test_a_deleted_empty_or_cut_off_file_is_made_again(write, read, tmp_path, pattern, kept):
    first = read(write("rows.csv", table(450))).everything()
    paths = list((tmp_path / "cache").glob(pattern))
    assert paths
    for path in paths:
        path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    assert read("rows.csv").everything() == first


@pytest.mark.parametrize("stage", [(ranges, "_profile"), (stages, "write_shard")], ids=["profile", "type"])
@pytest.mark.parametrize("whole_again", [False, True])
@pytest.mark.parametrize("half", [table(400), table(400) + '"4'], ids=["lines", "mid-cell"])
def test_a_file_that_is_rewritten_during_a_run_is_noticed_and_not_cached(write, read, stage, whole_again, half):
    real = getattr(*stage)

    def meanwhile(*arguments):
        write("rows.csv", half)
        try:
            return real(*arguments)
        finally:
            if whole_again:
                write("rows.csv", table(450))

    with mock.patch.object(*stage, meanwhile), pytest.raises(InputError, match=r"rows\.csv changed during"):
        read(write("rows.csv", table(450)))
    assert row_count(read(write("rows.csv", table(450)))) == 450


@pytest.mark.parametrize(("room", "passes"), [(10**6, 1), (100, 2)])
def test_a_file_is_parsed_once_if_its_cells_fit_in_memory(write, read, monkeypatch, room, passes):
    expected = read(write("rows.csv", table(450)), cache="other").everything()
    monkeypatch.setattr(stages, "_KEPT_BYTES", room)
    with mock.patch.object(Reader, "batches", autospec=True, side_effect=Reader.batches) as batches:
        assert read("rows.csv").everything() == expected
    assert batches.call_count == passes
