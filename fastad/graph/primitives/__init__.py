"""The primitives, each with its NumPy function and its derivatives. Start with `primitive`."""
