"""Checks for faults that raise, or that spoil a result."""
