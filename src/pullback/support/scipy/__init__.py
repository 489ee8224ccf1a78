"""Functions that the rules for SciPy call."""
