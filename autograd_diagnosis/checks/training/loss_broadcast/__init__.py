"""`loss-broadcast`: (N, 1) and (N,) broadcast to (N, N), which is reduced into a loss."""
