"""Holds today's data against the champion's, before training."""
