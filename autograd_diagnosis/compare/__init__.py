"""Fingerprints of a run's tensors, and the first difference of two runs. It holds no tensor."""
