"""A torch that is older than the stated minimum can still be imported beside the package."""

from tests.support.loading import run_program

# What matters of torch 2.1: its IterableDataset is no ABC, and its compiler has no is_compiling.
OLD_PACKAGES = {
    "torch/__init__.py": "from torch import compiler, nn, utils\n__version__ = '2.1.2+cpu'",
    "torch/compiler.py": "",
    "torch/nn.py": "class Module: pass",
    "torch/utils/__init__.py": "from torch.utils import data",
    "torch/utils/data.py": "class IterableDataset: pass\ndef fetch(dataset): return dataset[0]",
    "torchvision/__init__.py": "from torchvision import transforms",
    "torchvision/transforms/__init__.py": "from torchvision.transforms.transforms import Resize",
    "torchvision/transforms/transforms.py": "class Resize:\n    def __call__(self, x): return x",
}


def test_its_import_works_and_its_loader_gets_a_clear_error(tmp_path):
    for name, source in OLD_PACKAGES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    ran = run_program(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from asyncloader import IterableDataset
        from asyncloader.transforms.torchvision_guard import guard_torchvision
        guard_torchvision()
        import torch, torchvision
        print(torchvision.transforms.Resize()("imported"))
        torch.utils.data.fetch(IterableDataset.from_iterable([1]))
    """)
    assert ran.stdout.strip() == "imported"
    assert "needs torch 2.3 or later to give a stream to torch's loader, not 2.1.2" in ran.stderr
