"""Metrics as functions of sums, which merge across workers and can be resampled."""
