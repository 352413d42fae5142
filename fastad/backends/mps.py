"""Apple's GPUs, which programs ask about as they choose a device."""


def is_available() -> bool:
    """False, since fastad cannot use one."""
    return False


is_built = is_available
