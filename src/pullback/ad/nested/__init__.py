"""Derivatives inside differentiated code, as part of the caller's IR."""
