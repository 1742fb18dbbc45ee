"""`repeated-batch`: a batch's rows are all equal, or steps get one batch over and over."""
