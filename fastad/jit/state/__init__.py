"""The Python state that a function can reach, and the checks that it has not changed."""
