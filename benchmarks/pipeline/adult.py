"""Times a whole `refit run` on Adult against importing TFX, each in a new process."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import real_data


def timed(*command: str | Path) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real_data.add_option(parser)
    parser.add_argument("--repeats", type=int, default=3, help="the best of each is reported")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").symlink_to(arguments.data.absolute())
        job = shutil.copy(Path(__file__).parents[2] / "pipelines/examples/adult.yaml", folder)
        run = (Path(sys.executable).with_name("refit"), "run", job, "--json", "--root")
        imports, runs = [], []
        for repeat in range(arguments.repeats):
            imports.append(timed(sys.executable, "-c", "from tfx import v1")[0])
            runs.append(timed(*run, f"{folder}/{repeat}"))
        again, repeated = timed(*run, f"{folder}/0")
    seconds, record = min(runs)[0], json.loads(min(runs)[1])
    print(f"importing TFX  {min(imports):5.1f} s")
    print(f"refit run      {seconds:5.1f} s  ({seconds / min(imports):.2f}x)")
    print(f"its log loss   {record['metrics']['log_loss']:.4f}")
    print(f"its steps      {record['seconds']}")
    print(f"again          {again:5.1f} s  ({json.loads(repeated)['status']})")


if __name__ == "__main__":
    main()
