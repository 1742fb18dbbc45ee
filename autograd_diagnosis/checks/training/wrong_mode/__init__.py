"""`wrong-mode`: a model trains in eval mode, or is evaluated in training mode."""
