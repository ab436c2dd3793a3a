"""Metrics as functions of sums, which merge across workers and can be resampled.

- `supervised`: the metrics of classifiers and regressors, and the sums that they need.
- `objectives`: the regression losses. `decisions`: precision and recall by threshold.
- `resampling`: what a metric is, and the paired bootstrap.

Of Refit's it imports only `objectives` and `errors`.
"""
