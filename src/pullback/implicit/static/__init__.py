"""Solvers as static code calls them, with shortcuts for the easy cases. Each of those gives None for any other case."""
