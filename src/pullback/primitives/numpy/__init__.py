"""NumPy's functions, and their namesakes in `math` and `operator`."""
