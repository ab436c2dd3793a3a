"""Where the benchmarks find real data. docs/contributing.md says what the folder holds."""

import argparse
import os
from pathlib import Path


def add_option(parser: argparse.ArgumentParser, required: bool = True) -> None:
    folder = os.environ.get("REFIT_DATA")
    about = "the folder of real data sets; default: REFIT_DATA"
    parser.add_argument("--data", type=Path, default=folder, required=required and not folder, help=about)
