"""Rules for SciPy. Each module is loaded only after the user's program has imported its subject."""
