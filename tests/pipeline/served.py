import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd


def serve(saved_model, rows):
    """Both signatures' outputs for rows of raw values, from a process that never imports Refit."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.to_json(folder / "in.json", orient="records", double_precision=15)
        script = Path(__file__).with_name("plain_tensorflow.py")
        subprocess.run([sys.executable, script, saved_model, folder], check=True, capture_output=True)
        return {name: pd.read_json(folder / f"{name}.json") for name in ("from_columns", "serving_default")}
