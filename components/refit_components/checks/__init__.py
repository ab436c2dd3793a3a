"""Holds today's data against the champion's, before training. It may import `data`, `plan` and `runtime`."""
