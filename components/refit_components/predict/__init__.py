"""What every kind's `predict_tables` is given, from a file or from memory, and what watches over those rows.

It may import `checks.config`, `stored_model`, `slots`, `kind`, `data` and `runtime`.
"""
