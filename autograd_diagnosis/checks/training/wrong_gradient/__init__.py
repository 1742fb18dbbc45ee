"""`wrong-gradient`: a custom backward disagrees with finite differences."""
