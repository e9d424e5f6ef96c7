import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/video_clips.py"


def test_clips_of_different_lengths_are_batched(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "padded: (3, 14, 3, 48, 48) [10 12 14] ['left', 'right', 'left']",
        "padded: (3, 20, 3, 48, 48) [16 18 20] ['right', 'left', 'right']",
        "joined: (36, 3, 48, 48) [10 12 14]",
        "joined: (54, 3, 48, 48) [16 18 20]",
        "sampled: (6, 4, 3, 48, 48)",
    ]
