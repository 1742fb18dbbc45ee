"""`broken-graph`: a tensor has no graph where one is needed, or a `.grad` is None."""
