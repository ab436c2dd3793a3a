import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Both signatures' outputs for rows of raw values, from a process that never imports Refit."""

    def outputs(saved_model, rows):
        folder = tmp_path_factory.mktemp("served")
        rows.to_json(folder / "in.json", orient="records", double_precision=15)
        script = Path(__file__).with_name("plain_tensorflow.py")
        subprocess.run([sys.executable, script, saved_model, folder], check=True, capture_output=True)
        return {name: pd.read_json(folder / f"{name}.json") for name in ("from_columns", "serving_default")}

    return outputs
