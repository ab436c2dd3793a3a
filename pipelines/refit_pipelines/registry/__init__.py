"""A job's versions and what is in service, as plain files on a disk or on object storage.

From the bottom up:

- `events`: the log's events, and the state that follows from them.
- `record`: a version as users see it.
- `registry`: the layout of the files; reads the log and appends to it.
- `integrity`: whether a version's files are still whole.
- `lost_events`: notices a log that is older than the files beside it.
- `serving_copy`: the copy of the champion that a model server loads.
- `actions`: every change: a new version, a rollback, a hold, clearing.
- `verify`: checks and repairs the registry as a whole.

It imports nothing else of this package.
"""
