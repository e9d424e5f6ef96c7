"""Lightning, Accelerate, Hugging Face's Trainer and Keras, which know only torch's loader.

When the program imports one of them, its entry points for loaders are wrapped so that they take
ours too. Every other loader goes through them untouched.
"""

import functools
import importlib
import warnings
from types import ModuleType

from asyncloader.runtime.imports import when_imported

_INTEGRATIONS = {
    "accelerate": "accelerate",
    "keras": "keras",
    "lightning.fabric": "fabric",
    "lightning.pytorch": "lightning",
    "lightning_fabric": "fabric",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "transformers",
}


def watch_imports() -> None:
    for name, integration in _INTEGRATIONS.items():
        when_imported(name, functools.partial(_install, integration))


def _install(integration: str, framework: ModuleType) -> None:
    try:
        importlib.import_module(f"{__name__}.{integration}").install(framework)
    except (AttributeError, ImportError) as error:  # the program may not even hand it a loader
        warnings.warn(
            f"asyncloader does not know this version of {framework.__name__} ({error}), which "
            "will not share asyncloader's DataLoader among ranks; pass it a DistributedSampler",
            stacklevel=2,
        )
