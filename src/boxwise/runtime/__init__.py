"""A fitted model, its file, and the one function that runs it."""
