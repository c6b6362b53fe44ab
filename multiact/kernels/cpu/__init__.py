"""Numba kernels, which hold 16 samples in the lanes of a vector."""
