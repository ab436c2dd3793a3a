"""Times the reading of a Delta table of 1M rows, beside that of its own Parquet files.

python -m benchmarks.pipeline.delta
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from arro3.core import Table
from deltalake import write_deltalake

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from refit_components.data.ingest.stages import ingest
from refit_components.data.spec import IngestRequest
from refit_components.kind import model_config
from refit_components.runtime.stages import Workers, data_threads

PARTS, ROWS = 10, 100_000


def seconds(path: Path) -> float:
    """From listing the files to the typed and split examples, with an empty cache."""
    data, started = DataConfig(train=str(path)), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        request = IngestRequest(data, model_config({"kind": "gbdt", "label": "x0", "task": "regression"}).roles())
        ingest(request, find_files(data, ""), f"{scratch}/examples", f"{scratch}/cache", Workers(data_threads()))
        return time.perf_counter() - started


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        table, plain = Path(folder, "table"), Path(folder, "plain")
        for _ in range(PARTS):
            write_deltalake(
                table, Table.from_pydict({f"x{n}": random.normal(size=ROWS) for n in range(10)}), mode="append"
            )
        shutil.copytree(table, plain, ignore=shutil.ignore_patterns("_delta_log"))
        times = np.median([(seconds(table), seconds(plain)) for _ in range(5)], axis=0)
        print(f"Delta: {times[0]:.2f} s. Parquet: {times[1]:.2f} s. Ratio: {times[0] / times[1]:.2f}")


if __name__ == "__main__":
    main()
