"""The built-in functions, and the rest of the standard library."""
