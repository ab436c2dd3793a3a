"""Training by several workers: what starts and watches them, and what each one runs.

It may import the rest of `runtime`.
"""
