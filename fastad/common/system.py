"""Everything that differs between operating systems."""

import sys

_IS_WINDOWS = sys.platform == "win32"

# Code in the small model must lie within 2 GB of its constants. JITLink maps them together, but
# llvmlite has only RuntimeDyld on Windows, which may put them on either side of a large array.
USES_JITLINK = not _IS_WINDOWS
CODE_MODEL = "small" if USES_JITLINK else "large"
