"""`no-gradient`: an optimizer's weight, or a term of the loss, gets no gradient or only zeros."""
