"""Lightning, Accelerate, Hugging Face's Trainer and Keras, which know only torch's loader.

When the program imports one of them, its entry points for loaders are wrapped so that they take
ours too. Every other loader goes through them untouched.
"""

import contextlib
import functools
import importlib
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
    except (AttributeError, ImportError) as error:  # the program may never hand it a loader
        from asyncloader.frameworks.unknown_version import refuse_unshared_loaders

        with contextlib.suppress(AttributeError, ImportError):  # another package of that name
            refuse_unshared_loaders(integration, framework, error)
