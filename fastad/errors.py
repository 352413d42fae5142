"""The errors and warnings that are fastad's own. Everything else raises what torch does."""


class GuardError(RuntimeError):
    """A tape was given inputs that it was not recorded for."""


class ReplayError(RuntimeError):
    """A strict function cannot be replayed, a checked replay differed, or a tape grew too long."""


class ReplayWarning(UserWarning):
    """A compiled function has stopped recording, and runs eagerly when no tape fits."""
