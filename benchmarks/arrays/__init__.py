"""The array API against NumPy and JAX."""
