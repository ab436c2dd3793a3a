"""What the kinds that predict a label from a table share: settings, rows, signatures, thresholds, metrics and output.

It imports no kind.
"""
