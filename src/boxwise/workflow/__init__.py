"""Whole jobs, from a detector or files to a result."""
