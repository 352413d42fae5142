"""The path of a replayed call: check, run natively, and build the results."""
