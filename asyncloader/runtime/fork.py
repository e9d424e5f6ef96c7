"""Starting afresh in a forked child, which has its parent's locks but none of its threads."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
