"""Runs pytest under Wine with these arguments. The bucket servers stay on Linux, and start here."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import buckets
from tests.windows.photos import PHOTOS

WINE = Path(__file__).parents[2] / ".ci/wine"

with contextlib.ExitStack() as stack:
    folder, stores = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
    for start in buckets.seaweedfs, buckets.azurite, buckets.gcs_emulator:
        store = stack.enter_context(start(folder))
        store.put({f"photos/{name}": data for name, data in PHOTOS.items()})
        stores[f"{store.uri}/photos"] = store.options
    variables = os.environ | {"TEST_BUCKETS": json.dumps(stores)}
    sys.exit(subprocess.call([WINE, "python", "-m", "pytest", *sys.argv[1:]], env=variables))
