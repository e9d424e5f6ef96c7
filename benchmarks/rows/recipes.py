"""Whole training recipes on photos from disk, beside torchvision, Albumentations and DALI."""

from functools import partial

from benchmarks.harness import CPUS, MEAN, STD
from benchmarks.rows.images import PHOTOS, PeerDataset, row, with_dali


def classification(T, to_floats, views):
    """torchvision's reference recipe."""
    modes = T.InterpolationMode
    return T.Compose(
        [
            T.RandomResizedCrop(224, interpolation=modes.BICUBIC),
            T.RandomHorizontalFlip(),
            T.TrivialAugmentWide(interpolation=modes.BILINEAR),
            *to_floats,
            T.Normalize(MEAN, STD, inplace=True),
            T.RandomErasing(0.1, inplace=True),
        ]
    )


def simclr(T, to_floats, views):
    view = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([T.GaussianBlur(23)], p=0.5),
            *to_floats,
            T.Normalize(MEAN, STD, inplace=True),
        ]
    )
    return views([view, view])


def ours(recipe, job):
    from asyncloader import CsvImageDataset, DataLoader
    from asyncloader import transforms as T

    transform = recipe(T, [T.ToTensor()], T.Views)
    return lambda: DataLoader(CsvImageDataset(job.index, job.base(), transform), job.batch, True)


def with_torchvision(recipe, job):
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    def views(transforms):
        return lambda image: [transform(image) for transform in transforms]

    def decode(data):
        return transform(decode_image(torch.frombuffer(data, dtype=torch.uint8), "RGB"))

    transform = recipe(v2, [v2.ToDtype(torch.float32, scale=True)], views)
    return in_torch(job, decode)


def with_albumentations(recipe, job):
    from benchmarks.peers import opencv

    return in_torch(job, getattr(opencv, recipe.__name__)())


def in_torch(job, decode):
    import torch

    torch.set_num_threads(1)
    return lambda: torch.utils.data.DataLoader(
        PeerDataset(job, decode), job.batch, True, num_workers=CPUS
    )


def recipe_row(name, what, recipe):
    peers = {
        "torch": partial(with_torchvision, recipe),
        "torch with Albumentations": partial(with_albumentations, recipe),
        "DALI": partial(with_dali, steps=recipe.__name__),
    }
    return row(name, what, PHOTOS, peers, ours=partial(ours, recipe))


ROWS = [
    recipe_row(
        "-recipe",
        "Photos from disk: bicubic crop, flip, TrivialAugmentWide, normalise, RandomErasing",
        classification,
    ),
    recipe_row(
        "-simclr", "Photos from disk: SimCLR's two views, with jitter, grey and blur", simclr
    ),
]
