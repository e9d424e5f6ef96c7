"""Runs the program in docs/several-gpus.md as the only rank, without torchrun."""


def prepare(folder, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    return {'else "gloo")': 'else "gloo", store=distributed.HashStore(), rank=0, world_size=1)'}
