"""How many more sockets the process can have open."""

import os
import sys

_MOST_SELECTED = 512  # by one call of Python's `select` on Windows


def spare_descriptors() -> int:
    if sys.platform == "win32":
        return _MOST_SELECTED
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY:
        return sys.maxsize
    return allowed - len(os.listdir("/dev/fd"))
