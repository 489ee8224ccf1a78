"""Automatic differentiation of the IR: each transformation takes IR and gives IR."""
