"""A job's versions and what is in service, as plain files on a disk or on object storage.

From the top down: `verify`, `actions`, `publishing`, `lost_events`, `integrity`, `format_1`, `registry` and `events`.
It imports nothing else of this package.
"""
