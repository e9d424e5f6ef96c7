"""Runs pytest, and then skips the interpreter's clean-up.

Python 3.11.2 can deadlock there, when it frees a thread-local value that holds another.
"""

import atexit
import os
import sys

import pytest

if __name__ == "__main__":
    status = pytest.main()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)
