"""Static code for given argument types: making it, guarding it and caching it."""
