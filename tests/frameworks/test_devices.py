"""`pin_memory` and `device=`. Those that need a GPU run wherever torch finds CUDA."""

import collections
import contextlib
import dataclasses
import threading
import types
import warnings
from unittest import mock

import numpy as np
import pytest

from asyncloader import DataLoader, TensorDataset
from asyncloader.loader.devices import Destination
from asyncloader.loader.gpu import Gpu, is_plain_cpu_tensor

pytestmark = pytest.mark.full

ROWS, WIDTH = 96, 1 << 18


@pytest.fixture
def cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    yield torch.cuda
    torch.cuda.synchronize()


@pytest.fixture(params=["meta", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def mps(monkeypatch):
    monkeypatch.setattr("asyncloader.loader.devices.accelerator_type", lambda torch: "mps")


def delivered(batch, **options):
    return next(iter(DataLoader([0], collate_fn=lambda _: batch, **options)))


def numbered_rows():
    """Row i is a megabyte of the number i."""
    return TensorDataset(np.arange(ROWS, dtype=np.int32).repeat(WIDTH).reshape(ROWS, WIDTH))


def keep_busy(cuda, milliseconds):
    """Queue work on the current stream, so that what follows runs long after Python asked."""
    cuda._sleep(milliseconds * 2_000_000)


def copied_ahead(batches):
    """Deliver them as early as a loader may: each copy starts a whole step before its use."""
    destination = Destination(None, False, "", "cuda")
    destination.begin_epoch()
    waiting = collections.deque()
    for batch in batches:
        waiting.append(destination.start_copy(destination.prepare(batch)))
        if len(waiting) == 2:
            yield destination.hand_over(waiting.popleft())
    yield destination.hand_over(waiting.popleft())


def facts(tensor):
    dense = tensor.cpu().to_dense()
    values = (dense if dense.is_complex() else dense.double()).tolist()
    return type(tensor), tensor.dtype, tensor.layout, tensor.requires_grad, values


class Pair:
    """A batch of the user's own class, whose `to` takes only a device."""

    def __init__(self, left, right):
        self.left, self.right = left, right

    def pin_memory(self):
        return Pair(self.left.pin_memory(), self.right)

    def to(self, device):
        return Pair(self.left.to(device), self.right)


def test_pinning_without_an_accelerator_warns_once(torch, monkeypatch):
    monkeypatch.setattr("asyncloader.loader.devices.accelerator_type", lambda torch: None)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        loader = DataLoader(range(4), 2, pin_memory=True, pin_memory_device="cuda")
        assert list(map(torch.is_tensor, [*loader, *loader])) == [True] * 4
    assert [(str(warning.message), warning.filename) for warning in warned] == [
        ("pin_memory is skipped, as there is no accelerator", __file__)
    ]
    with pytest.raises(ValueError, match="no such accelerator"):
        DataLoader(range(4), device="cuda")


def test_nothing_is_pinned_for_mps(torch, mps):
    with pytest.warns(UserWarning, match="cannot pin for MPS"):
        assert delivered(np.arange(2), pin_memory=True).equal(torch.arange(2))


def test_float64_for_mps_is_refused_with_advice(mps):
    with pytest.raises(TypeError, match=r"Python floats.*make them float32"):
        next(iter(DataLoader([0.5], device="mps")))


@pytest.mark.parametrize(("asked", "used"), [("meta", 3), ("meta:5", 5)])
def test_no_thread_touches_another_ranks_gpu(torch, monkeypatch, asked, used):
    """`meta` stands for a machine with several GPUs, on which each thread starts on the first."""
    current, touched, empty_like = threading.local(), [], torch.empty_like

    def touch(result):
        touched.append(getattr(current, "index", 0))
        return result

    @contextlib.contextmanager
    def select(device):
        before, current.index = getattr(current, "index", 0), device.index
        yield
        current.index = before

    def allocate(tensor, pin_memory=False, device=None):
        touched.append(getattr(current, "index", 0) if pin_memory else device.index)
        return empty_like(tensor, device=device)

    api = mock.MagicMock(device=select, current_device=lambda: getattr(current, "index", 0))
    api.Stream = api.stream = lambda *_: touch(mock.MagicMock())
    monkeypatch.setattr(torch, "meta", api, raising=False)
    monkeypatch.setattr(torch, "empty_like", allocate)
    monkeypatch.setattr("asyncloader.loader.devices.accelerator_type", lambda torch: "meta")
    loader = DataLoader(range(4), 2, device=asked)
    assert not touched
    current.index = 3  # as Lightning chooses it, after the loader is made
    assert [(batch.is_meta, batch.shape) for batch in loader] == [(True, (2,))] * 2
    assert set(touched) == {used}


def test_the_copy_into_pinned_memory_keeps_every_value(torch, monkeypatch):
    empty_like = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda tensor, pin_memory: empty_like(tensor))
    tensors = list(filter(is_plain_cpu_tensor, every_kind_of_tensor(torch)))
    copies = list(map(Gpu(torch, torch.device("cuda")).pinned, tensors))
    assert list(map(facts, copies)) == list(map(facts, tensors))
    assert len(copies) == 10


def test_pinned_memory_that_is_not_the_loaders_is_copied(torch, monkeypatch):
    """Its owner may fill it again before the GPU has read it."""
    empty_like, buffer = torch.empty_like, torch.ones(4)
    monkeypatch.setattr(torch, "empty_like", lambda tensor, pin_memory: empty_like(tensor))
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda self: True)
    batch = Gpu(torch, torch.device("cuda")).pinned(buffer)
    buffer.zero_()
    assert batch.tolist() == [1] * 4


def test_batches_move_on_the_consumers_thread():
    class Where:
        def to(self, device):
            return threading.current_thread()

    assert delivered(Where(), device="meta") is threading.current_thread()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_batches_arrive_on_the_device(device):
    numbers, names = next(iter(DataLoader([(1, "a"), (2, "b")], 2, device=device)))
    assert (numbers.device.type, numbers.shape, names) == (device, (2,), ["a", "b"])


def test_a_batch_with_its_own_to_decides_what_moves(torch, device):
    @dataclasses.dataclass
    class InPlace:
        moved: object
        kept: object

        def to(self, device, non_blocking=False):
            self.moved = self.moved.to(device, non_blocking=non_blocking)

    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])
    batch = [Pair(torch.ones(2), torch.ones(2)), {"a": InPlace(np.ones(2), np.ones(2))}, packed]
    pair, nested, packed = delivered(batch, device=device)
    moved = pair.left, nested["a"].moved, packed.data
    kept = pair.right, nested["a"].kept, packed.batch_sizes
    assert [tensor.device.type for tensor in moved + kept] == [device] * 3 + ["cpu"] * 3


def test_a_field_named_to_is_only_a_field(device):
    Edge = collections.namedtuple("Edge", "start to")
    edge = delivered(Edge(np.ones(1), np.ones(1)), device=device)
    assert (edge.start.device.type, edge.to.device.type) == (device, device)


def test_a_container_of_tensors_is_not_rebuilt_for_nothing(torch):
    batch = types.MappingProxyType({"a": torch.ones(1)})
    assert delivered(batch, output="torch") is batch


def every_kind_of_tensor(torch):
    class Subclass(torch.Tensor):
        pass

    base = torch.rand(4, 3, 8, 8)
    return [
        *(base.to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.float8_e5m2)),
        base > 0.5,
        base.to(memory_format=torch.channels_last),
        base[:, :, ::2],
        base[0, 0, 0].expand(2, 8),
        base[0, 0, 0, 0],
        base[:0],
        torch.rand(3, dtype=torch.cdouble),
        torch.rand(3, dtype=torch.cfloat).conj(),
        torch.eye(3).to_sparse(),
        torch.ones(2, requires_grad=True),
        base.as_subclass(Subclass),
    ]


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cuda"}], ids=str)
def test_every_kind_of_tensor_keeps_its_values(torch, cuda, options):
    tensors = every_kind_of_tensor(torch)
    copies = delivered(tensors, **options)
    assert list(map(facts, copies)) == list(map(facts, tensors))
    assert all(
        copy.is_cuda if "device" in options else copy.is_pinned() for copy in copies if copy.numel()
    )
    assert copies[4].is_contiguous(memory_format=torch.channels_last)


def test_own_pin_memory_is_called_and_gpu_tensors_are_left_alone(torch, cuda):
    pair = delivered(Pair(torch.ones(2), torch.ones(2)), pin_memory=True)
    assert (pair.left.is_pinned(), pair.right.is_pinned()) == (True, False)
    on_gpu = torch.ones(2, device="cuda")
    assert delivered(on_gpu, pin_memory=True) is delivered(on_gpu, device="cuda") is on_gpu


def test_pinning_leaves_torchs_thread_count_alone(torch, cuda):
    def count_on_a_new_thread():
        counts = []
        thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        return counts

    before = count_on_a_new_thread()
    assert all(batch.is_pinned() for (batch,) in DataLoader(numbered_rows(), 4, pin_memory=True))
    assert count_on_a_new_thread() == before


@pytest.mark.parametrize("way", ["pinned", "device", "workers", "forked", "ahead"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_no_batch_is_overwritten_while_the_gpu_lags(torch, cuda, way, own_stream):
    options = {
        "pinned": {"pin_memory": True},
        "device": {"device": "cuda"},
        "workers": {"device": "cuda", "num_workers": 2},
        "forked": {"pin_memory": True, "num_workers": 2, "multiprocessing_context": "fork"},
        "ahead": {},
    }
    loader, seen = DataLoader(numbered_rows(), 2, **options[way]), []
    with cuda.stream(cuda.Stream() if own_stream else None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        for (batch,) in copied_ahead(loader) if way == "ahead" else loader:
            batch = batch.to("cuda", non_blocking=True)
            keep_busy(cuda, 5)
            seen.append(torch.stack(batch.aminmax(dim=1), 1))
            batch.fill_(-1)
        assert torch.cat(seen).tolist() == [[row, row] for row in range(ROWS)]


def test_a_collate_fn_may_reuse_a_pinned_buffer(torch, cuda):
    buffer, seen = torch.empty(WIDTH, pin_memory=True), []
    loader = DataLoader(range(8), collate_fn=lambda rows: buffer.fill_(rows[0]), device="cuda")
    for batch in loader:
        keep_busy(cuda, 20)
        seen.append(batch.mean())
    assert torch.stack(seen).tolist() == list(range(8))


def test_a_batch_may_be_taken_on_another_stream_than_it_started_on(torch, cuda):
    batches, streams, seen = copied_ahead(DataLoader(numbered_rows(), 2)), [cuda.Stream(), None], []
    for step in range(ROWS // 2):
        with cuda.stream(streams[step % 2]):
            (batch,) = next(batches)
            keep_busy(cuda, 10 * (step % 2))
            seen.append(torch.stack(batch.aminmax(dim=1), 1))
            del batch
    cuda.synchronize()
    assert torch.cat(seen).tolist() == [[row, row] for row in range(ROWS)]


def test_an_abandoned_copy_does_not_write_into_the_next_tensor(torch, cuda):
    destination = Destination(None, False, "", "cuda")
    destination.begin_epoch()
    pinned = destination.prepare(np.ones(64 << 20, np.uint8))
    for _ in range(3):
        keep_busy(cuda, 20)
        destination.start_copy(pinned)
        successor = torch.zeros(64 << 20, dtype=torch.uint8, device="cuda")
        cuda.synchronize()
        assert not successor.any()
        del successor


@pytest.mark.parametrize("ahead", [False, True])
def test_the_gpu_holds_the_batch_in_use_and_two_more_at_most(cuda, ahead):
    loader = DataLoader(numbered_rows(), 12, prefetch_factor=8, device=None if ahead else "cuda")
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_reserved()
    for _ in copied_ahead(loader) if ahead else loader:
        keep_busy(cuda, 30)
    assert 1 <= (cuda.max_memory_reserved() - before) / (12 * WIDTH * 4) <= 3


def test_delivering_does_not_wait_for_the_gpu(torch, cuda):
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])
    loader = DataLoader(range(4), collate_fn=lambda _: (np.ones(9), packed), device="cuda")
    for _ in range(2):  # allocating does wait, so the first round fills torch's caches
        cuda.synchronize()
        keep_busy(cuda, 500)
        assert sum(1 for _ in loader) == 4
    assert not cuda.current_stream().query()


def test_torch_without_its_accelerator_module(torch, cuda, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(torch, "accelerator")
        loader = DataLoader(range(2), 2, device="cuda")
    assert [(batch.is_cuda, batch.tolist()) for batch in loader] == [(True, [0, 1])]
