"""How workers on other machines learn that the step which started them was killed: a file stops changing."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

_SILENT_LOOKS = 60
_LOOK_SECONDS = 5.0


def beat(folder: Path) -> None:
    (folder / "heartbeat").write_text(str(time.time_ns()))


def wait_for_silence(folder: Path) -> None:
    """It compares contents, because the machines' clocks may differ."""
    last, silent = "", 0
    while silent < _SILENT_LOOKS:
        time.sleep(_LOOK_SECONDS)
        silent += 1
        with contextlib.suppress(OSError):
            if (found := (folder / "heartbeat").read_text()) != last:
                last, silent = found, 0
