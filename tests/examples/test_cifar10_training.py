import re
import runpy
import sys
from pathlib import Path

import pytest

from asyncloader import CIFAR10
from tests.support.server import Server
from tests.support.standard_files import cifar_files, cifar_mirror, set_attributes

EXAMPLE = Path(__file__).parents[2] / "examples/cifar10_training.py"


@pytest.mark.full
def test_the_loss_falls(tmp_path, monkeypatch, capsys):
    with Server() as server:
        server.files, attributes = cifar_mirror(CIFAR10, cifar_files(CIFAR10, 64), server.url + "/")
        set_attributes(monkeypatch, CIFAR10, attributes)
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    epochs = re.findall(r"loss ([\d.]+), test accuracy ([\d.]+)%", capsys.readouterr().out)
    (first_loss, _), _, (last_loss, accuracy) = epochs
    assert float(last_loss) < float(first_loss) / 2
    assert float(accuracy) > 60
