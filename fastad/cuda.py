"""What programs ask before they choose a device, as in `torch.cuda` on a machine with no GPU."""

from fastad.ops.arguments import to_int

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    return 0


def is_available() -> bool:
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """There is no GPU generator to seed. `fastad.manual_seed` seeds the CPU's."""
    to_int("cuda.manual_seed", seed)


manual_seed_all = manual_seed
