"""The kernels of loops, lookups, scans and single instructions, and their common parts."""
