"""CPU kernels, compiled by Numba. They keep 16 samples of a batch side by side in SIMD lanes."""
