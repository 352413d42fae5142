"""What every layer shares: dtypes and devices, late imports, and what depends on the system."""
