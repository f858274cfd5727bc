"""The data types, and one image's arrays."""
