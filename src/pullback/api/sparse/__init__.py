"""Sparse Jacobians and Hessians: their patterns, their colourings, and the passes that fill them in."""
