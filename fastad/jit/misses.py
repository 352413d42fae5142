"""Why a call was not replayed, in words for the user."""

from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """In the order in which a call meets them, so a later kind is a nearer miss."""

    ARGUMENT, STATE = range(2)
    # A captured array has changed, but the tape still fits if Python would make it again.
    SUSPECT = 2  # NumPy may well compute with it, so Python has to run after every change
    MAYBE_LIVE = 3
    VALUE = 4
    LAYOUT = 5  # no other tape would fit either: only eager is right
    REFUSED = 6  # the recording was not kept
    RANDOM = 7  # no recording could be


class Miss(NamedTuple):
    kind: Kind
    cause: str
    cure: str = ""

    @property
    def is_of_contents(self) -> bool:
        return self.kind in (Kind.SUSPECT, Kind.MAYBE_LIVE)

    def __str__(self) -> str:
        cure = self.cure or _CURES[self.kind]
        return f"{self.cause}; {cure}"


_CURES = {
    Kind.ARGUMENT: "pad it to a few shapes, or pass a changing number as a float or a tensor",
    Kind.STATE: "pass it as an argument, or keep it in a tensor and update that in place",
    Kind.VALUE: (
        "stay in tensors: `where` for `if`, fastad for NumPy or `math`, and no `.item()` other "
        "than to return or log the number"
    ),
    Kind.LAYOUT: "pass separate, writable arrays",
    Kind.REFUSED: "move that out of the compiled function",
    Kind.RANDOM: (
        "draw with fastad.rand or fastad.randn, or pass the draws as arguments: write "
        "`fastad.randint(n, (size,))` for `rng.integers(n, size=size)`, or `step(buffer.sample())` "
        "for a `step()` that samples"
    ),
}
