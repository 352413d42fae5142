"""What `import torch` finds in a process that an aliased one has spawned."""

import sys

from fastad.interop.aliasing import alias_as_torch

if __name__ == "torch":
    del sys.modules["torch"]
    alias_as_torch()
