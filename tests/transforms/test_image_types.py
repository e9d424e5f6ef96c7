"""Which type a step gets its image as, and that torchvision never ignores one."""

import asyncio
import functools
import json
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from asyncloader import CocoDetection, CsvImageDataset, DataLoader, Dataset, ImageFolder, TarDataset
from asyncloader import transforms as T
from asyncloader.datasets.standard.array_images import ArrayImageDataset
from tests.support.images import encoded, picture
from tests.support.loading import run_program
from tests.support.pipelines import WholePipeline

IMAGE = picture(12, 16)
PNG = encoded(IMAGE, "PNG")
FLIPPED = IMAGE[:, ::-1]


def loaded(transform, **options):
    return WholePipeline(transform, fused=True, **options).from_bytes(PNG)


def mirror(image):
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


@pytest.fixture
def datasets(tmp_path):
    """Constructors that take a transform, of datasets with the one sample `(IMAGE, 0)`."""
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/a.png").write_bytes(PNG)
    (tmp_path / "a.cls").write_text("0")
    (tmp_path / "index.csv").write_text("path,label\ncats/a.png,0\n")
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(tmp_path / "cats/a.png", "a.png")
        shard.add(tmp_path / "a.cls", "a.cls")
    images = [{"id": 1, "file_name": "cats/a.png"}]
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": []}))

    def coco(transform=None, **options):
        def joint(image, annotations):
            return transform(image), len(annotations)

        return CocoDetection(tmp_path, tmp_path / "coco.json", transforms=joint, **options)

    class InMemory(ArrayImageDataset):
        def _load(self):
            return IMAGE[None], np.zeros(1, int)

    return [
        functools.partial(CsvImageDataset, tmp_path / "index.csv"),
        functools.partial(ImageFolder, tmp_path),
        functools.partial(ImageFolder, tmp_path, loader=lambda path: IMAGE.copy()),
        functools.partial(TarDataset, tmp_path / "a.tar"),
        functools.partial(TarDataset, tmp_path / "a.tar", decoders={"png": lambda _: IMAGE.copy()}),
        functools.partial(InMemory, tmp_path),
        coco,
    ]


def first_image(dataset):
    ((images, _),) = DataLoader(dataset)
    return images[0]


def test_datasets_take_an_image_type(datasets):
    for make in datasets:
        assert np.array_equal(first_image(make(transform=mirror, image_type="pil")), FLIPPED)
        with pytest.raises(ValueError, match="image_type must be"):
            make(image_type="PIL")


def test_image_type_is_for_the_first_step_that_is_not_ours():
    seen = []

    def note(image):
        seen.append(type(image))
        return image

    as_array = T.Compose([note], image_type="numpy")
    chain = T.Compose([T.CenterCrop(8), note, T.CenterCrop(4), note, as_array, note])
    assert loaded(chain, image_type="pil").shape == (4, 4, 3)
    assert seen == [Image.Image, Image.Image, np.ndarray, np.ndarray]
    with pytest.raises(TypeError, match="single uint8 images"):
        T.Compose([note], image_type="pil")(IMAGE[None])


def test_a_pillow_image_that_was_not_converted_stays_one():
    assert isinstance(loaded(Image.fromarray), Image.Image)
    assert isinstance(T.Compose([mirror], image_type="pil")(Image.fromarray(IMAGE)), Image.Image)


@pytest.mark.parametrize("step", [lambda image: image.convert("L"), lambda image: [*image.size]])
def test_a_step_that_fails_on_an_array_runs_once_and_asks_for_image_type(step):
    calls = []
    with pytest.raises(TypeError, match="image_type="):
        loaded(lambda image: calls.append(1) or step(image))
    assert calls == [1]


@pytest.mark.full
def test_a_numpy_function_gets_a_writable_array_beside_torchvision(v2):
    def blacken(image):
        image[:] = 0
        return image

    assert not loaded(blacken).any()
    assert not loaded(T.Compose([blacken, v2.RandomHorizontalFlip(1)])).any()


@pytest.mark.full
async def test_no_way_to_torchvision_leaves_the_image_untouched(v2):
    from torchvision import transforms as v1

    flip = v2.RandomHorizontalFlip(1)
    config = SimpleNamespace(new=flip, old=v1.Compose([v1.RandomHorizontalFlip(1)]))

    async def on_the_loop(image):
        await asyncio.sleep(0)
        return flip(image.copy())

    async def on_a_thread(image):
        return await asyncio.get_running_loop().run_in_executor(None, flip, image)

    class Own(T.Transform):
        def apply(self, value, drawn):
            return flip(value)

    for step in (
        flip.forward,
        lambda image: config.new(image),
        lambda image: config.old(image),
        lambda image: config.old.transforms[0](image),
        lambda image: flip.forward(image),
        lambda image: flip({"image": image[:]})["image"],
        lambda image: v2.RandomChoice([flip])(image),
        v2.Compose([np.array, flip]),
        T.Compose([T.CenterCrop((12, 16)), np.copy, lambda image: flip(image)]),
        Own(),
        on_the_loop,
        on_a_thread,
    ):
        for result in (loaded(step), T.Compose([step])(IMAGE)):
            result = await result if asyncio.iscoroutine(result) else result
            assert type(result) is np.ndarray
            assert np.array_equal(result, FLIPPED)
    clip = T.Compose([lambda clip: flip(clip)])(IMAGE[None])
    assert np.array_equal(clip[0].permute(1, 2, 0), FLIPPED)


@pytest.mark.full
def test_a_step_for_tensors_does_not_ignore_a_pillow_image(v2):
    import torch

    floats = v2.ToDtype(torch.float32, scale=True)
    for step in (v2.Compose([lambda image: image, floats]), T.Compose([Image.fromarray, floats])):
        np.testing.assert_allclose(loaded(step), T.ToTensor()(IMAGE), atol=1e-6)


@pytest.mark.full
def test_a_v2_subclass_that_asks_for_arrays_gets_them(v2):
    class Invert(v2.Transform):
        _transformed_types = (np.ndarray,)

        def transform(self, array, params):
            return ~array

    assert np.array_equal(loaded(v2.Compose([np.array, Invert()])), ~IMAGE)


@pytest.mark.full
def test_torchvisions_functions_ask_for_image_type(v2):
    def step(image):
        return v2.functional.horizontal_flip(image)

    with pytest.raises(TypeError, match="image_type="):
        loaded(step)
    assert np.array_equal(loaded(step, image_type="pil"), FLIPPED)
    assert np.array_equal(loaded(step, image_type="tensor").permute(1, 2, 0), FLIPPED)


@pytest.mark.full
def test_every_dataset_and_a_wrapper_around_one_reach_torchvision(v2, datasets):
    flip = v2.RandomHorizontalFlip(1)

    class Wrapper(Dataset):
        inner = datasets[0]()

        def __len__(self):
            return 1

        async def __getitem__(self, index):
            image, label = await self.inner[index]
            return v2.Compose([flip, np.array])(image), label

    for make in datasets:
        for transform in (flip, lambda image: flip(image)):
            assert np.array_equal(first_image(make(transform=transform)), FLIPPED)
    assert np.array_equal(first_image(Wrapper()), FLIPPED)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_calls_outside_loading_are_as_they_were(v2):
    import torch
    from torchvision import transforms as v1

    loaded(lambda image: image)
    assert v2.RandomHorizontalFlip(1)(IMAGE) is IMAGE
    model = torch.nn.Sequential(v1.CenterCrop([4, 4]), v2.CenterCrop([2, 2]))
    batch = torch.rand(1, 3, 8, 8)
    assert torch.equal(torch.jit.script(model)(batch), batch[..., 3:5, 3:5])
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert torch.equal(compiled(batch), batch[..., 3:5, 3:5])


@pytest.mark.full
def test_a_step_may_be_the_first_to_import_torchvision():
    done = run_program(
        """
        import numpy as np
        from asyncloader import transforms as T
        def flip(image):
            from torchvision.transforms import v2
            return v2.RandomHorizontalFlip(1)(image)
        print(T.Compose([flip])(np.uint8([[[1], [2]]])).ravel())
        """
    )
    assert done.stdout == "[2 1]\n"
