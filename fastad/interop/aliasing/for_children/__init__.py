"""A folder for `sys.path`, by which a spawned process inherits the alias."""
