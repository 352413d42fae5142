"""The Tensor, and the two doors through which all its values come: `apply` and `write`."""
