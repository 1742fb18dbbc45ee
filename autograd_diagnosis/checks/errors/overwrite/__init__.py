"""`inplace-conflict` and `silent-write`: backward needs a tensor that was overwritten."""
