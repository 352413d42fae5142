"""Which elements of a derivative may be other than zero. Start with `pattern`."""
