"""`loss-input`: a loss function gets other values than it expects."""
