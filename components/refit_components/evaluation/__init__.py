"""Scores an exported model beside the champion, and `gate` gives the verdict.

It may import `checks`, `screening` and all below them, and knows a kind only by `kind_evaluator`.
"""
