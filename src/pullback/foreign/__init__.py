"""Runs static code on the arrays of another library. The rules stay those that are written for NumPy."""
