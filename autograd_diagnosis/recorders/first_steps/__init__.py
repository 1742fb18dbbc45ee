"""Records the first steps of a run, for a comparison with another run."""
