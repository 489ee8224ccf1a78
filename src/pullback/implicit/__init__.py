"""Solvers that run untouched, and get their derivatives from the equations that they solve."""
