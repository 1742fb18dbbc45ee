"""Runs a model again with changed inputs, to see whether samples mix or the future leaks in.

The assertions and `--probe` share the search. `check.py` runs it without being told what the
program means, and so needs `rows.py`, `targets.py` and `intent.py` to find that out.
"""
