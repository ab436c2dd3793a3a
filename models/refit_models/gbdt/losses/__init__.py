"""Losses with their first and second derivatives.

`standard` has the default one of each task, `regression` the others that have a name, and `custom` a user's.

Within `gbdt`, it may import `config`.
"""
