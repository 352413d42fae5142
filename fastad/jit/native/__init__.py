"""A tape as a function that Numba's code can call."""
