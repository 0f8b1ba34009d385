"""The Numba backend. Importing any module of this package loads Numba."""
