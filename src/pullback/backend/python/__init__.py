"""Prints the IR as Python source that people can read, and loads it."""
