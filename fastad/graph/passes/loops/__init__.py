"""The passes over loops: what leaves a body, what goes unused, and the program of a step."""
