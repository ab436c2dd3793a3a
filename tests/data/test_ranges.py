"""A large file is read in ranges, with the result of reading it whole."""

import io
import subprocess
import sys

import pytest

from refit_components.data import ranges
from refit_models.core.errors import InputError
from tests.pipeline.shop import orders

TABLE = orders(600, 0)[["Order", "unit price", "discount", "Region", "placed", "returned"]]
MODEL = {"label": "returned"}


def parquet():
    TABLE.to_parquet(buffer := io.BytesIO(), row_group_size=50)
    return buffer.getvalue()


FILES = {
    "plain.csv": lambda: TABLE.to_csv(index=False),
    "titled.csv": lambda: "\ufeffOrders of 2024\r\n\r\n" + TABLE.to_csv(index=False, sep=";").replace("\n", "\r\n\r\n"),
    "rows.jsonl": lambda: TABLE.to_json(orient="records", lines=True, date_format="iso"),
    "rows.parquet": parquet,
    "breaks.csv": lambda: TABLE.assign(Region=TABLE["Region"] + "\n1,2,3,4,5,6\n" * 9).to_csv(index=False),
}


@pytest.mark.parametrize("name", FILES)
def test_ranges_give_the_rows_of_the_whole(name, write, read, monkeypatch):
    write(name, FILES[name]())
    whole = read(name, model=MODEL, cache="whole")
    monkeypatch.setattr(ranges, "RANGE_BYTES", 6000)
    cut = read(name, model=MODEL, cache="cut")
    assert (cut.spec, cut.everything()) == (whole.spec, whole.everything())
    # Cells with line breaks make the cuts doubtful.
    assert (len(cut.examples.files("train")) > 3) == (name != "breaks.csv")


@pytest.mark.parametrize(("cells", "message"), [("1,2", "line 501: 2 cells"), ("x,cheap,,,,no", "line 501")])
def test_a_fault_in_a_later_part_has_its_line_in_the_file(cells, message, write, read, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 6000)
    lines = TABLE.to_csv(index=False).splitlines()
    lines[500] = cells
    with pytest.raises(InputError, match=message):
        read(write("rows.csv", "\n".join(lines)), model=MODEL, types={"unit price": "number"})


def test_a_reader_can_be_dropped_while_it_reads_ahead():
    """In a process of its own, since the fault would freeze this one."""
    script = """if True:
        import io, time, pyarrow.csv
        from refit_components.data.formats import delimited

        class Slow(io.BytesIO):
            def read(self, size):
                time.sleep(0.02)
                return super().read(size)

        delimited._GRACE_SECONDS = 0.5
        options = pyarrow.csv.ReadOptions(block_size=1000, use_threads=False)
        print(len(next(delimited.csv_batches(Slow(b"a,b\\n" * 100_000), read_options=options))))
        time.sleep(1)
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout == b"249\n"
