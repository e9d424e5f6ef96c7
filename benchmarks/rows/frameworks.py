"""One training script for each framework, in which only the class of the loader changes.

The model is a single weight, so that the rows show the loader and the framework's own work.
"""

import contextlib
import importlib
import os
import tempfile
from functools import partial

from benchmarks.harness import OURS, Meter, Row, rate
from benchmarks.rows.images import TINY, GatheringDataset, Job, ours
from benchmarks.rows.swap import link_photos, photo_folder

CPUS = os.cpu_count()
BATCH = 64


class Measured(BaseException):
    """Ends the training."""


def count(meter, labels):
    if meter.count(len(labels)):
        raise Measured


def network(meter):
    import torch

    class Network(torch.nn.Linear):
        def forward(self, images, labels):
            count(meter, labels)
            return {"loss": super().forward(images[:, 0, 0, :1]).sum()}

    return Network(1, 1)


def in_lightning(make_loader, meter):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network(meter)

        def training_step(self, batch):
            return self.network(*batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=-1, barebones=True)
    trainer.fit(Module(), make_loader())


def in_fabric(make_loader, meter):
    import lightning

    fabric = lightning.Fabric(accelerator="cpu")
    model, loader = fabric.setup(network(meter)), fabric.setup_dataloaders(make_loader())
    while True:
        for batch in loader:
            fabric.backward(model(*batch)["loss"])


def in_accelerate(make_loader, meter):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, loader = accelerator.prepare(network(meter), make_loader())
    while True:
        for batch in loader:
            accelerator.backward(model(*batch)["loss"])


def in_trainer(make_loader, meter):
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(make_loader())

        def compute_loss(self, model, inputs, **_):
            return model(*inputs)["loss"]

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(folder, use_cpu=True, max_steps=10**6, **quiet)
        Trainer(network(meter), arguments).train()


def in_keras(make_loader, meter):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    class Model(keras.Sequential):
        def train_step(self, data):
            count(meter, data[1])
            return super().train_step(data)

    corner = keras.layers.Lambda(lambda images: images[:, 0, 0, :1], output_shape=(1,))
    (model := Model([corner, keras.layers.Dense(1)])).compile("sgd", "mse")
    model.fit(make_loader(), epochs=10**6, verbose=0)


def speed(script, module):
    meter, loader_class = Meter(), importlib.import_module(module).DataLoader
    with contextlib.suppress(Measured):
        script(lambda: loader_class(photo_folder(), BATCH, True, num_workers=CPUS), meter)
    return meter.rate


def row(name, framework, script):
    contenders = {
        OURS: partial(speed, script, "asyncloader"),
        f"torch, {CPUS} workers": partial(speed, script, "torch.utils.data"),
    }
    what = f"torchvision's `ImageFolder` and transforms, in {framework}"
    return Row(f"frameworks-{name}", what, contenders, prepare=partial(link_photos, 40))


REMOTE = Job(TINY.kind, BATCH, 0.03)


def inside_torchs_loader(dataset):
    from torch.utils.data import DataLoader

    return rate(DataLoader(dataset(), BATCH, shuffle=True))


def gathering():
    import torch
    from torchvision.io import decode_jpeg

    return GatheringDataset(
        REMOTE, lambda data: decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8))
    )


ROWS = [
    row("lightning", "Lightning's Trainer", in_lightning),
    row("fabric", "Fabric", in_fabric),
    row("accelerate", "Accelerate", in_accelerate),
    row("trainer", "Hugging Face's Trainer", in_trainer),
    row("keras", "Keras", in_keras),
    Row(
        "frameworks-inside-torch",
        "32-pixel JPEGs over HTTP, 30 ms a request, in torch's loader with no workers",
        {
            OURS: partial(inside_torchs_loader, lambda: ours(REMOTE)().dataset),
            "a dataset that gathers with aiohttp": partial(inside_torchs_loader, gathering),
        },
        prepare=REMOTE.prepare,
    ),
]
