"""What every kind's `predict_tables` is given, and how Beam shares a file among them.

It may import `stored_model`, `slots`, `kind`, `data` and `runtime`.
"""
