"""Scripts that are built on torchvision, in which only the import of `DataLoader` changes."""

from functools import partial

import numpy as np

from benchmarks.harness import CPUS, MEAN, OURS, STD, Row, data_folder, photos, rate

MODEL = "resnet18.a1_in1k"
NEAR_TIE = 0.05  # between the probabilities of two classes


def link_photos(copies):
    folder = data_folder(f"swap-{copies}/photo")
    if not any(folder.iterdir()):
        for copy in range(copies):
            for path in photos():
                (folder / f"{copy}-{path.name}").symlink_to(path)


def photo_folder():
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()]
    transform = T.Compose([*steps, T.Normalize(MEAN, STD)])
    return datasets.ImageFolder(data_folder("swap-40"), transform)


def cifar():
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToTensor()]
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # the constructor only reads the files
    datasets.VisionDataset.__init__(dataset, transform=T.Compose([*steps, T.Normalize(MEAN, STD)]))
    dataset.data = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    dataset.targets = [index % 10 for index in range(50_000)]
    return dataset


def ours(make_dataset, **options):
    from asyncloader import DataLoader

    return rate(DataLoader(make_dataset(), 64, shuffle=True, **options))


def torchs(make_dataset, **options):
    from torch.utils.data import DataLoader

    return rate(DataLoader(make_dataset(), 64, shuffle=True, **options))


def speed_row(name, what, make_dataset, prepare=None):
    contenders = {
        OURS: partial(ours, make_dataset, num_workers=CPUS),
        f"torch, {CPUS} workers": partial(torchs, make_dataset, num_workers=CPUS),
    }
    return Row(name, f"{what}, `num_workers={CPUS}`", contenders, prepare=prepare)


def probabilities(loader_class, **folder_options):
    """What a pretrained classifier makes of each photo, through its own evaluation transform."""
    import timm
    import torch
    from torchvision.datasets import ImageFolder

    model = timm.create_model(MODEL, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if folder_options:  # its loader gives uint8 tensors
        transform.transforms.insert(2, lambda image: image / 255)
    loader = loader_class(ImageFolder(data_folder("swap-1"), transform, **folder_options), 25)
    with torch.inference_mode():
        return torch.cat([model(images).softmax(1) for images, _ in loader]).numpy()


def save_reference():
    from torch.utils.data import DataLoader

    link_photos(1)
    np.save(data_folder("predictions") / "reference.npy", probabilities(DataLoader))


def agreement(predicted):
    """The share of photos that get the reference's class, and the widest lead that is lost."""
    reference = np.load(data_folder("predictions") / "reference.npy")
    chosen = predicted.argmax(1)
    leads = reference.max(1) - reference[np.arange(len(chosen)), chosen]
    return 100 * np.mean(leads == 0), leads.max()


def our_agreement():
    from asyncloader import DataLoader

    share, lead = agreement(probabilities(DataLoader))
    if lead > NEAR_TIE:
        raise AssertionError(f"a prediction changed although it led by {lead:.2f}")
    return share


def torchvisions_agreement():
    """How far torchvision's own two ways, Pillow images and tensors, are from each other."""
    from torch.utils.data import DataLoader
    from torchvision.io import decode_image

    return agreement(probabilities(DataLoader, loader=partial(decode_image, mode="RGB")))[0]


ROWS = [
    speed_row(
        "swap-photos",
        "torchvision's `ImageFolder` and transforms",
        photo_folder,
        partial(link_photos, 40),
    ),
    speed_row("swap-cifar", "torchvision's `CIFAR10` and transforms", cifar),
    Row(
        "swap-predictions",
        "Photos that ResNet-18 classifies as it does through Pillow; fails on any but a near-tie",
        {OURS: our_agreement, "torchvision on tensors": torchvisions_agreement},
        unit="%",
        prepare=save_reference,
    ),
]
