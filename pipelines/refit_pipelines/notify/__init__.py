"""Tells people and their monitoring how a run ended. It may import `job` and `registry`."""
