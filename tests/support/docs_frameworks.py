"""What the frameworks in docs/frameworks.md need, to run on the CPU and leave nothing behind."""

import os
import warnings


def prepare(folder, monkeypatch):
    warnings.simplefilter("ignore")  # they warn of their own deprecations; pytest undoes this
    monkeypatch.setattr(os, "environ", dict(os.environ))  # they set variables
    os.environ.update(
        ACCELERATE_USE_CPU="1", HF_HUB_OFFLINE="1", KERAS_BACKEND="torch", KERAS_HOME=str(folder)
    )
    return {
        "logger=False": "logger=False, accelerator='cpu'",
        "Fabric()": "Fabric(accelerator='cpu')",
        "report_to=[]": "report_to=[], use_cpu=True",
    }
