"""Assertions that name a line. They need no option, and `pytest_autograd` exports them."""
