import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import sample_folder

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("command", "printed", "times"),
    [
        ("demo.py", "600 of 600 images have their label's colour", 2),
        ("csv_images.py train.csv val.csv images", "val (2, 3, 224, 224) ['dog', 'owl']", 1),
        ("padded_text.py", "(2, 10) [ 9 10] [1 0]", 1),
        ("numpy_arrays.py", "weights [ 2.  -1.   0.5], held-out error 0.000", 1),
        ("database.py", "(50, 16) labels match: True", 2),
    ],
)
def test_example(tmp_path, command, printed, times):
    sample_folder.fill(tmp_path)
    script, *arguments = command.split()
    run = [sys.executable, EXAMPLES / script, *arguments]
    assert subprocess.check_output(run, cwd=tmp_path, text=True).count(printed) == times
