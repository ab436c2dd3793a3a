"""Tells people and their monitoring how a run ended."""
