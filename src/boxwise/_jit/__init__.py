"""The only code that knows Numba's internals."""
