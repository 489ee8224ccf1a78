"""Finds where a callback switches from one formula to another, also between the nodes of a solver."""
