"""What every kind's `run_fn` is given, and what it leaves behind.

It may import `stored_model`, `slots`, `kind`, `figures`, `data` and `runtime`.
"""
