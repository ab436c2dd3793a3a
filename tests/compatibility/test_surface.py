"""The names that the last release's manual shows still work. `surface.py` recorded them in `surface.yaml`.

A failure here means that users of that release would break. Keep the old name working; never edit the record.
"""

import pytest
import yaml

from tests.compatibility import surface

RELEASED = yaml.safe_load(surface.FILE.read_bytes())


@pytest.mark.parametrize("part", surface.PARTS)
def test_nothing_is_lost(part):
    lost = surface.losses(RELEASED[part], surface.PARTS[part]())
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    ("current", "lost"),
    [
        ({"fit": {"rows": "1. required", "seed": "= 0", "new": "= 1"}, "other": {"rows": "1. required"}}, []),
        ({"fit": {"rows": "1. = null", "seed": "= 0"}}, []),
        ({"fit": {"rows": "2. = null", "seed": "= 0"}}, ["fit > rows: was '1. required', is '2. = null'"]),
        ({"fit": {"rows": "1. required"}}, ["fit > seed: gone"]),
        ({"fit": {"rows": "1. required", "seed": "= 1"}}, ["fit > seed: was '= 0', is '= 1'"]),
        ({"fit": {"rows": "1. required", "seed": "= 0", "new": "required"}}, ["fit > new: new, and required"]),
    ],
)
def test_only_optional_additions_pass(current, lost):
    assert surface.losses({"fit": {"rows": "1. required", "seed": "= 0"}}, current) == lost
