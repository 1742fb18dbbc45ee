"""Runs a part of a program again, to find the line of a fault."""
