"""Recording functions on tapes, and replaying them for as long as that gives what Python would."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import keep_released_names, publish
from fastad.jit import exports as _exports  # noqa: F401  (which gives them their public names)
from fastad.jit import native as _native  # noqa: F401  (released pickles name it)
from fastad.jit.decorators import trace

__all__ = ["trace"]
answer_other_names(__name__)
publish(__name__)
keep_released_names(in_jit=True)
