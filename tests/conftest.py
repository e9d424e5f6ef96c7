import os
import signal

from hypothesis import settings

# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it makes a request

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
