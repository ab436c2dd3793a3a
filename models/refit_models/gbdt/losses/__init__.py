"""Losses with their first and second derivatives: the `standard` one of each task, and a user's `custom` ones.

It imports nothing else of `gbdt`.
"""
