"""Passes over the IR that have nothing to do with derivatives."""
