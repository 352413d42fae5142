from fastad.errors import GuardError, ReplayError, ReplayWarning
