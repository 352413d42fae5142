"""Torch's operations, composed from primitives. Importing a module attaches its methods."""
