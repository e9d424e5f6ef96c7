"""Batches are made in pinned memory, and images become floats only once they are on the device."""

import contextlib

import numpy as np
import pytest

from asyncloader import (
    CIFAR10,
    DataLoader,
    ImageFolder,
    StackDataset,
    TableDataset,
    TensorDataset,
    default_collate,
    pad_collate,
)
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.collate.nesting import leaves
from asyncloader.loader import devices
from asyncloader.loader.gpu import Gpu
from asyncloader.runtime.byte_images import ByteImages
from tests.support.images import encoded, picture
from tests.support.standard_files import cifar_files, write_files
from tests.support.workers import Applied

pytestmark = pytest.mark.full

FLOATS = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
CROP = T.RandomResizedCrop(37)
TRANSFORMS = {
    "normalized": [CROP, T.RandomHorizontalFlip(), *FLOATS],
    "unit range": [T.CenterCrop(21), T.RandomHorizontalFlip(), T.ToTensor()],
    "one mean": [CROP, T.ColorJitter(0.4, 0.4), T.ToTensor(), T.Normalize(0.5, 0.25)],
    "grey": [CROP, T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 0.25)],
    "erased": [CROP, *FLOATS, T.RandomErasing(), T.RandomErasing(value="random")],
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(devices, "_HOST_DEVICES", ())
    return request.param


@pytest.fixture
def sent(monkeypatch):
    """The dtype and the device of the images in each batch that was finished on its device."""
    seen, finish = [], ByteImages.floats_on_device

    def watched(self, move):
        seen.append((str(self.pixels.dtype), self.pixels.device.type))
        return finish(self, move)

    monkeypatch.setattr(ByteImages, "floats_on_device", watched)
    return seen


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_files(folder, {f"{i % 2}/{i}.jpg": encoded(picture(60, 80 + i, i)) for i in range(12)})
    return folder


def assert_same_as_on_the_host(dataset, device, **options):
    expected = list(DataLoader(dataset, 4, seed=0, output="torch", **options))
    batches = list(DataLoader(dataset, 4, seed=0, device=device, **options))
    for actual, wanted in zip(leaves(batches), leaves(expected), strict=True):
        assert (actual.device.type, actual.dtype) == (device, wanted.dtype)
        assert actual.is_contiguous()
        assert actual.cpu().equal(wanted)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_bytes_are_sent_and_give_the_same_floats(photos, device, sent, name):
    assert_same_as_on_the_host(ImageFolder(photos, T.Compose(TRANSFORMS[name])), device)
    assert sent == [("torch.uint8", device)] * 3


def test_workers_send_bytes_too(photos, device, sent):
    dataset = ImageFolder(photos, T.Compose(TRANSFORMS["erased"]))
    assert_same_as_on_the_host(dataset, device, num_workers=1)
    assert len(sent) == 3


def test_torchvisions_own_steps_are_finished_on_the_device(photos, device, sent):
    from torchvision import datasets, transforms

    steps = [transforms.CenterCrop(30), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]
    assert_same_as_on_the_host(datasets.ImageFolder(photos, transforms.Compose(steps)), device)
    assert len(sent) == 3


def test_every_image_of_a_sample_is_sent_as_bytes(photos, device, sent):
    table = {"path": [str(path) for path in sorted(photos.glob("*/*"))], "id": list(range(12))}
    fields = {"left": F.Image("path"), "right": F.Image("path"), "id": F.Column("id")}
    assert_same_as_on_the_host(TableDataset(table, fields, T.Compose([CROP, *FLOATS])), device)
    assert len(sent) == 6


def test_images_that_are_transformed_as_a_batch(tmp_path, device, sent):
    write_files(tmp_path, cifar_files(CIFAR10))
    dataset = CIFAR10(tmp_path, train=False, transform=T.Compose([T.Resize(20), *FLOATS]))
    assert_same_as_on_the_host(StackDataset(dataset, dataset), device)
    assert len(sent) == 4


def test_samples_that_are_normalised_differently_are_sent_as_floats(photos, device, sent):
    halves = [ImageFolder(photos, T.Compose([CROP, *steps])) for steps in (FLOATS, FLOATS[:1])]
    assert_same_as_on_the_host(halves[0] + halves[1], device, sampler=[0, 12, 1, 13])
    assert not sent


def test_users_code_always_sees_floats(photos, device, sent):
    dataset = ImageFolder(photos, T.Compose([CROP, *FLOATS]))
    assert_same_as_on_the_host(dataset, device, collate_fn=lambda s: default_collate(s)[0] * 2)
    nested = TensorDataset(np.arange(4)).map(lambda _: next(iter(DataLoader(dataset, seed=0)))[0])
    assert_same_as_on_the_host(nested, device)
    assert not sent


def test_the_cpu_gets_floats_from_the_loaders_threads(photos, sent):
    assert_same_as_on_the_host(ImageFolder(photos, T.Compose([CROP, *FLOATS])), "cpu")
    assert not sent


@pytest.fixture
def pinned(torch, monkeypatch):
    """The storages that were pinned to collate into. Without a GPU, plain ones stand for them."""
    storages, empty, empty_like = [], torch.empty, torch.empty_like
    is_real = torch.cuda.is_available()

    def watched(*size, pin_memory=False, **options):
        tensor = empty(*size, pin_memory=pin_memory and is_real, **options)
        storages.extend([tensor.untyped_storage()] * pin_memory)
        return tensor

    monkeypatch.setattr(torch, "empty", watched)
    if not is_real:
        monkeypatch.setattr(torch, "empty_like", lambda tensor, pin_memory: empty_like(tensor))
        monkeypatch.setattr(devices, "accelerator_type", lambda torch: "cuda")
        monkeypatch.setattr(Gpu, "selected", lambda self: contextlib.nullcontext())
        monkeypatch.setattr(Gpu, "follow_current_device", lambda self: None)
    return storages


@pytest.mark.parametrize("way", ["gathered", "arrays", "tensors", "padded", "workers"])
def test_a_batch_is_collated_into_pinned_memory_that_torch_owns(torch, pinned, way):
    rows = np.arange(8, dtype=np.float32).repeat(1 << 18).reshape(8, 2, -1)
    dataset, options = {
        "gathered": (TensorDataset(rows), {}),
        "arrays": (list(zip(rows, strict=True)), {}),
        "tensors": (list(zip(torch.from_numpy(rows), strict=True)), {}),
        "padded": (list(zip(rows, strict=True)), {"collate_fn": pad_collate}),
        "workers": (TensorDataset(rows), {"num_workers": 1}),
    }[way]
    batches = [next(leaves(b)) for b in DataLoader(dataset, 4, pin_memory=True, **options)]
    assert np.array_equal(torch.cat(batches), rows)
    # A tensor that merely shared the memory would let torch reuse it in the middle of a copy.
    assert sorted(id(batch.untyped_storage()) for batch in batches) == sorted(map(id, pinned))


def test_torchs_default_device_has_no_say_in_collating(torch, request):
    rows = np.arange(4, dtype=np.float32).repeat(1 << 18).reshape(4, -1)
    with torch.device("meta"):  # a plain dataset is collated on this thread
        assert torch.empty(0).is_meta  # torch notes its factories now, before they are watched
        request.getfixturevalue("pinned")
        (batch,) = DataLoader(Applied(rows.__getitem__, 4), 4, pin_memory=True)
    assert np.array_equal(batch, rows)
