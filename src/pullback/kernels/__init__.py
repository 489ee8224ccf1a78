"""Loops over scalars and array elements, compiled with Numba. No other package imports Numba."""
