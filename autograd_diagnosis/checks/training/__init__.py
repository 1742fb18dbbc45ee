"""Checks for faults that raise nothing, and make a model train worse."""
