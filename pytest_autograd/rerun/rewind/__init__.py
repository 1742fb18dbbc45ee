"""`--rewind`: watches each step lightly, and has the loop run the first bad one again, traced."""
