"""A job's versions and what is in service, as plain files on a disk or on object storage.

It imports nothing else of this package.
"""
