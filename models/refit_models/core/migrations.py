"""Brings what an earlier release stored up to date, at the moment of reading.

Each function takes plain data (a dict from JSON, or named arrays) in any format that was ever released, and returns
it in today's. So the rest of the code knows one format only. Files on disk are never rewritten.

Format 1 is commit 7f3915c, and format 2 is commit cd37cab.
"""

from __future__ import annotations

# The registry: events, versions and job settings


# Evaluations and checks


# Slot plans


# Boosted trees


# Networks


# Translators


# Recommenders
