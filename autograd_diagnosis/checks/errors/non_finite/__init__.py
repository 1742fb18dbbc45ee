"""`nan-forward` and `nan-gradient`: a NaN or inf has reached something that matters."""
