"""`--rewind`: notes each step, and runs a bad one again on the side."""
