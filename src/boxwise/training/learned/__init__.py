"""Fitting the learned model's networks and table, and choosing how far they move from the starting rule."""
