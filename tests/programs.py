"""Programs that some tests need and pip does not install."""

import os
import shutil

import pytest


def program(*names, remedy):
    """The first of these on PATH. CI must have one; elsewhere the test is skipped."""
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH; {remedy}")
    return path
