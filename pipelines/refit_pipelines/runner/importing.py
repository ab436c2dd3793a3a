"""Imports TFX and TensorFlow faster."""

import gc
import pkgutil
import sys
from typing import Any


def resolve_heavy(name: str) -> Any:
    """As `pkgutil.resolve_name`, for `MODULE:NAME`.

    The import makes millions of objects that live for ever. Looking among them for garbage takes a third of its time,
    and seconds more at exit.
    """
    if name.partition(":")[0] in sys.modules or not gc.isenabled():
        return pkgutil.resolve_name(name)
    gc.collect()
    gc.disable()
    try:
        return pkgutil.resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()
