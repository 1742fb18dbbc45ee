"""`no-gradient`: a held weight, or a term of the loss, gets no gradient or only zeros."""
