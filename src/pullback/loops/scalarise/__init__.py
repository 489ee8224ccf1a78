"""Rewrites array code as loops over elements, before it is differentiated.

Elementwise results are formulas, which the loop that needs them evaluates in place. That is all there is to
fusion. Tiny arrays of known shape become plain variables.
"""
