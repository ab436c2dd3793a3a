"""How the steps after an unchanged plan learn that they have nothing to do. Each tells the next."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

_MARK = "SKIPPED"


def skip(inputs: Iterable[Path], outputs: Iterable[Path]) -> bool:
    """Whether the step is skipped, in which case its output folders now say so."""
    if not any(map(_is_unchanged, inputs)):
        return False
    for folder in outputs:
        (folder / _MARK).write_text("Neither the data, the job nor the libraries have changed.\n")
    return True


def _is_unchanged(folder: Path) -> bool:
    plan = folder / "plan.json"
    return bool(json.loads(plan.read_bytes())["unchanged"]) if plan.exists() else (folder / _MARK).exists()
