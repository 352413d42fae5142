"""Matrix products and convolutions, which take one form: the contraction."""
