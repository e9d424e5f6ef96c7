"""torchvision's datasets on our fast path give the batches that torch's loader gives."""

import os
import threading

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import asyncloader
from asyncloader import DataLoader
from asyncloader import fields as F
from tests.support.images import encoded, mean_error, picture
from tests.support.standard_files import write_files

pytestmark = pytest.mark.full

COUNT = 6


def evaluation(*more):
    from torchvision import transforms as v1

    return v1.Compose([v1.Resize(20), v1.CenterCrop(16), *more, v1.ToTensor()])


@pytest.fixture
def folder(tmp_path):
    from torchvision import datasets

    for number in range(COUNT):
        data = encoded(picture(40, 50, number), orientation=6 if number % 2 else None)
        write_files(tmp_path / "abc"[number % 3], {f"{number}.jpg": data})
    return datasets.ImageFolder(tmp_path, evaluation())


def in_memory(cls, data, targets):
    from torchvision import datasets

    dataset = cls.__new__(cls)  # the constructor only reads the files
    datasets.VisionDataset.__init__(dataset, "", transform=evaluation())
    dataset.data, dataset.targets = data, targets
    return dataset


@pytest.fixture
def cifar():
    from torchvision import datasets

    images = np.stack([picture(32, 32, seed) for seed in range(COUNT)])
    return in_memory(datasets.CIFAR10, images, list(range(COUNT)))


@pytest.fixture
def mnist(cifar):
    import torch
    from torchvision import datasets

    return in_memory(datasets.MNIST, torch.tensor(cifar.data[..., 0]), torch.arange(COUNT))


@pytest.fixture(params=["folder", "cifar", "mnist"])
def dataset(request):
    return request.getfixturevalue(request.param)


def assert_as_in_torch(dataset, loader=None, slow=()):
    import torch

    loader = loader or DataLoader(dataset, batch_size=4)
    expected = torch.utils.data.DataLoader(dataset, batch_size=4)
    for batch, (their_images, their_labels) in zip(loader, expected, strict=True):
        images, labels = batch
        assert (type(images), images.dtype) == (torch.Tensor, their_images.dtype)
        scale = 255 if images.is_floating_point() else 1
        assert max(map(mean_error, images, their_images)) * scale < 1
        torch.testing.assert_close(labels, their_labels)
    assert loader.stats().slow_steps == slow


def disturbs_torch(loader):
    """Whether loading draws from torch's generator, as torchvision's own code does."""
    import torch

    before = torch.get_rng_state()
    list(loader)
    return not torch.equal(before, torch.get_rng_state())


def test_batches_are_those_of_torch(dataset):
    from torchvision import transforms as v1
    from torchvision.transforms import v2

    assert_as_in_torch(dataset)
    dataset.transform = evaluation(v1.RandomHorizontalFlip(1))
    assert_as_in_torch(dataset)
    dataset.transform = v2.Compose([v2.ToImage(), v2.CenterCrop(16)])
    assert_as_in_torch(dataset)


def test_a_sample_that_no_step_converts_is_a_pillow_image(dataset):
    from torchvision import transforms as v1

    for dataset.transform in (None, v1.CenterCrop(9)):
        image, label = next(iter(DataLoader(dataset, batch_size=None)))
        assert (image.mode, image.tobytes()) == (dataset[0][0].mode, dataset[0][0].tobytes())
        assert (type(label), label) == (int, 0)


def test_the_seed_fixes_the_draws_inside_torchs_containers(folder, cifar):
    import torch
    from torchvision import transforms as v1

    folder.transform = cifar.transform = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])
    data = torch.utils.data
    both = data.Subset(data.ConcatDataset([data.Subset(folder, [1, 3]), cifar]), torch.arange(5))
    first, again, other = (next(iter(DataLoader(both, 5, seed=seed))) for seed in (1, 1, 2))
    assert torch.equal(first[0], again[0])
    assert not torch.equal(first[0], other[0])
    assert first[1].tolist() == [0, 1, 0, 1, 2]
    assert not disturbs_torch(DataLoader(both, 5))
    assert disturbs_torch(DataLoader(both, 5, replace_torchvision=False))


def test_changes_between_epochs_are_followed(folder, cifar, mnist):
    for dataset in (folder, cifar, mnist):
        loader = DataLoader(dataset, batch_size=4)
        list(loader)
        dataset.transform.transforms[1].size = (12, 10)
        if dataset is folder:
            dataset.samples = [(path, label + 0.5) for path, label in dataset.samples[::-1]]
        else:
            dataset.data, dataset.targets = 255 - dataset.data, np.arange(COUNT, dtype="i4")[::-1]
        assert_as_in_torch(dataset, loader)


def test_whatever_pillow_reads_loads_as_it_does_there(tmp_path, monkeypatch):
    from torchvision import datasets
    from torchvision import transforms as v1

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    pixels = picture(40, 50)
    image = Image.fromarray(pixels)
    files = {
        "cut.jpg": encoded(pixels)[:-200],
        "inks.jpg": encoded(image.convert("CMYK")),
        "deep.png": encoded(pixels[..., 0].astype(np.uint16) * 3, "PNG"),
        "alpha.png": encoded(np.dstack([pixels, pixels[..., 0]]), "PNG"),
        "palette.png": encoded(image.convert("P"), "PNG"),
        "floats.tif": encoded(pixels[..., 0].astype(np.float32), "TIFF"),
        "turned.tif": encoded(pixels, "TIFF", orientation=6),
    }
    write_files(tmp_path / "a", files)
    assert_as_in_torch(datasets.ImageFolder(tmp_path, evaluation()))
    (tmp_path / "a/cut.jpg").write_bytes(encoded(picture(400, 500))[:-2000])
    middle = v1.RandomResizedCrop(16, scale=(1, 1), ratio=(4, 4))  # only this part is decoded
    assert_as_in_torch(datasets.ImageFolder(tmp_path, v1.Compose([middle, v1.ToTensor()])))


def test_an_error_names_the_file(folder):
    path = folder.samples[1][0]
    os.truncate(path, 100)
    with pytest.raises(OSError, match=os.path.basename(path)):
        list(DataLoader(folder, batch_size=2))


def test_a_users_step_still_finds_the_exif(folder):
    from torchvision import transforms as v1

    turn = ImageOps.exif_transpose
    for steps in ([turn, evaluation()], [v1.Resize(30), turn, evaluation()]):
        folder.transform = v1.Compose(steps)
        assert_as_in_torch(folder, slow=("exif_transpose",))


def test_a_users_code_runs_on_demand_in_order_and_in_the_callers_thread(dataset):
    import torch
    from torchvision import transforms as v1

    calls = []

    def note(value):
        calls.append((threading.get_ident(), value if isinstance(value, int) else value.size))
        return value

    dataset.transform, dataset.target_transform = evaluation(v1.Lambda(note)), note
    seen = []
    for library in (asyncloader, torch.utils.data):
        both = torch.utils.data.ConcatDataset([dataset, dataset])
        for each in (dataset, torch.utils.data.Subset(both, [7, 0, 9, 2])):
            calls.extend("step" for _ in library.DataLoader(each, batch_size=2))
        seen.append(calls.copy())
        calls.clear()
    assert seen[0] == seen[1]
    assert_as_in_torch(dataset, slow=("Lambda", "note"))


def test_a_users_sampler_and_collate_fn_run_on_demand(folder):
    import torch

    calls = []

    def indices():
        for index in range(COUNT):
            calls.append(index)
            yield index

    def collate(samples):
        calls.append((threading.get_ident(), type(samples[0][0])))

    calls.extend("step" for _ in DataLoader(folder, 3, sampler=indices()))
    calls.extend("step" for _ in DataLoader(folder, 3, collate_fn=collate))
    collated = [(threading.get_ident(), torch.Tensor), "step"]
    assert calls == [0, 1, 2, "step", 3, 4, 5, "step", *collated, *collated]


def test_a_dataset_that_loads_in_its_own_way_is_called(folder, monkeypatch):
    import torch
    from torchvision import datasets

    class Negated(datasets.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], -index

    def mirrored(path):
        return ImageOps.mirror(datasets.folder.pil_loader(path))

    assert_as_in_torch(Negated(folder.root, evaluation()), slow=("Negated.__getitem__",))
    own_loader = datasets.ImageFolder(folder.root, evaluation(), loader=mirrored)
    assert_as_in_torch(own_loader, slow=("mirrored",))
    monkeypatch.setattr(datasets.ImageFolder, "__getitem__", lambda _, i: (torch.ones(1, 2), i))
    assert_as_in_torch(folder, slow=("ImageFolder.__getitem__",))


def test_a_state_does_not_depend_on_the_path_taken(folder, cifar):
    import torch

    data = torch.utils.data
    both = data.ConcatDataset([data.Subset(folder, [1, 2]), cifar])
    for dataset in (folder, cifar, data.Subset(folder, [1, 2]), both):
        ours, theirs = (DataLoader(dataset, seed=0, replace_torchvision=on) for on in (True, False))
        assert ours.state_dict() == theirs.state_dict()


def test_threads_stand_in_for_workers_that_would_run_only_our_code(folder, monkeypatch):
    from asyncloader.workers.runner import WorkerRunner

    monkeypatch.setattr(WorkerRunner, "start", lambda *_, **__: pytest.fail("workers started"))
    assert_as_in_torch(folder, DataLoader(folder, 4, num_workers=2, persistent_workers=True))
    for options in ({"worker_init_fn": print}, {"collate_fn": list}):
        with pytest.raises(pytest.fail.Exception):
            list(DataLoader(folder, 4, num_workers=2, **options))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("replace", [True, False])
def test_the_switch_reaches_workers(folder, replace):
    import torch
    from torchvision import transforms as v1

    folder.transform = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor(), torch.neg])
    options = {"num_workers": 1, "multiprocessing_context": "fork", "replace_torchvision": replace}
    with DataLoader(folder, COUNT, seed=0, **options) as loader:
        ((images, _),) = loader
    ((ours, _),) = DataLoader(folder, COUNT, seed=0)
    assert torch.equal(images, ours) == replace


def test_a_built_in_dataset_gives_tensors_for_torchvisions_transforms(folder):
    ours = asyncloader.ImageFolder(folder.root, evaluation(), apply_exif=False)
    assert_as_in_torch(folder, DataLoader(ours, batch_size=4))


@pytest.mark.parametrize("more", [[], [ImageOps.mirror]])
def test_a_table_gives_its_image_to_torchvisions_transforms(folder, more):
    import torch

    paths, labels = zip(*folder.samples, strict=True)
    fields = {"image": F.Image("path", apply_exif=False), "label": F.Column("label")}
    folder.transform = evaluation(*more)
    table = asyncloader.TableDataset({"path": paths, "label": labels}, fields, folder.transform)
    (batch,) = loader = DataLoader(table, COUNT)
    ((images, labels),) = torch.utils.data.DataLoader(folder, COUNT)
    torch.testing.assert_close(batch, {"image": images, "label": labels}, atol=0.01, rtol=0)
    assert bool(loader.stats().slow_steps) == bool(more)


def test_our_standard_datasets_give_tensors_too(cifar):
    ours = asyncloader.CIFAR10.__new__(asyncloader.CIFAR10)
    vars(ours).update(vars(cifar), image_type=None)
    assert_as_in_torch(cifar, DataLoader(ours, batch_size=4))


def cropping(dataset, *more):
    from torchvision import transforms as v1

    dataset.transform = v1.Compose([v1.RandomResizedCrop(16), *more, v1.ToTensor()])
    return dataset


@pytest.mark.parametrize("seeds", [[3, 4, 5], [3, 3, 3]])
@pytest.mark.parametrize("kind", ["ours", "torch's sampler", "own sampler", "own step"])
def test_two_loaders_that_are_seeded_alike_before_each_batch_crop_alike(dataset, kind, seeds):
    import torch

    class Own(torch.utils.data.SequentialSampler):
        def __iter__(self):
            yield from range(COUNT)

    sampler = {"torch's sampler": torch.utils.data.SequentialSampler, "own sampler": Own}.get(kind)
    cropping(dataset, *[lambda image: image] * (kind == "own step"))
    torch.manual_seed(3)
    pair = [iter(DataLoader(dataset, 2, sampler=sampler and sampler(dataset))) for _ in range(2)]
    labels = []
    for seed in seeds:
        first, second = ((torch.manual_seed(seed), next(batches))[1] for batches in pair)
        assert torch.equal(first[0], second[0])
        labels += first[1].tolist()
    assert labels == list(dataset.targets)
    assert [list(batches) for batches in pair] == [[], []]


async def test_seeding_before_an_epoch_fixes_that_epoch_alone(dataset):
    import torch

    async def epoch(loader, seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        return torch.cat([images async for images, _ in loader]).tolist()

    loader = DataLoader(cropping(dataset), 2)
    first, second = await epoch(loader, 0), await epoch(loader)
    assert second != first == await epoch(loader, 0) != await epoch(loader, 1)
    seeded = [await epoch(DataLoader(dataset, 2, seed=7), seed) for seed in (0, 1)]
    assert seeded[0] == seeded[1]
