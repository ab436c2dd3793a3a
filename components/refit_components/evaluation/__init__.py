"""Scores an exported model beside the champion, and `gate` gives the verdict.

It may import `stored_model`, `slots`, `kind`, `figures`, `data` and `runtime`, and knows a kind only by `kind_evaluator`.
"""
