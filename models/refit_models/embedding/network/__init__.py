"""The wide-and-deep network: its architecture, input encoding and forward pass, and the model as stored arrays.

Of `embedding` it may import only `tables`.
"""
