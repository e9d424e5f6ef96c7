"""Generated programs with the habits of torch's users give the same under both loaders."""

import asyncio
import io
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncloader

pytestmark = pytest.mark.full

SIZE = 12


class Program:
    """Each habit is something that the dataset, the sampler, collating and the step may share."""

    def __init__(self, torch):
        self.torch = torch
        self.file = io.BytesIO(bytes(range(256)) * 50)
        self.buffer = np.zeros(1)
        self.calls = 0

    def python(self, _):
        return random.random()

    def numpy(self, _):
        return float(np.random.normal())

    def torch_draw(self, _):
        return self.torch.rand(()).item()

    def same_seed_twice(self, _):
        seed, pair = random.randrange(1000), []
        for _ in "image", "mask":
            self.torch.manual_seed(seed)
            pair.append(self.torch.rand(()).item())
        return pair[0] + 2 * pair[1]

    def file_position(self, _):
        return float(self.file.read(1)[0])

    def reused_buffer(self, value):
        earlier, self.buffer[0] = self.buffer[0], value
        return float(earlier)

    def counter(self, _):
        self.calls += 1
        return float(self.calls)

    def run(self, module, habits, shape, batch_size, consume):
        def values(place, number):
            return [float(number), *(getattr(self, habit)(number) for habit in habits[place])]

        class Rows:
            def __len__(self):
                return SIZE

            def __getitem__(self, index):
                return values("dataset", index)

        class Stream(self.torch.utils.data.IterableDataset):
            def __iter__(self):
                return (values("dataset", index) for index in range(SIZE))

        class Sampler:
            def __iter__(self):
                return (int(sum(values("sampler", index)) * 7) % SIZE for index in range(SIZE))

        options = {
            "rows": lambda: {"dataset": Rows()},
            "sampler": lambda: {"dataset": Rows(), "sampler": Sampler()},
            "concat": lambda: {"dataset": module.ConcatDataset([Rows(), Rows()])},
            "subset": lambda: {"dataset": module.Subset(Rows(), [5, 1, 2, 7])},
            "stream": lambda: {"dataset": Stream()},
            "chain": lambda: {"dataset": module.ChainDataset([Stream(), Stream()])},
        }[shape]()
        loader = module.DataLoader(
            batch_size=batch_size,
            collate_fn=lambda samples: (samples, values("collate", len(samples))),
            generator=self.torch.Generator(),  # each loader draws its own seed at another moment
            **options,
        )
        random.seed(0), np.random.seed(0), self.torch.manual_seed(0)
        return [consume(loader, lambda batch: (batch, values("step", 0))) for _ in range(2)]


def with_for(loader, step):
    return [step(batch) for batch in loader]


def with_async_for(loader, step):
    async def train():
        return [await asyncio.to_thread(step, batch) async for batch in loader]

    return asyncio.run(train())


NAMES = "python numpy torch_draw same_seed_twice file_position reused_buffer counter"
HABITS = st.lists(st.sampled_from(NAMES.split()), max_size=3)


@given(
    habits=st.fixed_dictionaries(dict.fromkeys(["dataset", "sampler", "collate", "step"], HABITS)),
    shape=st.sampled_from(["rows", "sampler", "concat", "subset", "stream", "chain"]),
    batch_size=st.integers(1, 5),
    consume=st.sampled_from([with_for, with_async_for]),
)
def test_a_program_means_what_it_meant_under_torch(habits, shape, batch_size, consume):
    import torch

    theirs = Program(torch).run(torch.utils.data, habits, shape, batch_size, with_for)
    assert Program(torch).run(asyncloader, habits, shape, batch_size, consume) == theirs


def test_torch_draws_in_a_step_are_seeded_and_leave_dropout_alone():
    import torch

    def run(**options):
        stream = asyncloader.IterableDataset.from_iterable(range(40)).map(lambda _: torch.rand(9))
        torch.manual_seed(0)
        loader = asyncloader.DataLoader(stream, 4, seed=1, **options)
        return [(batch.tolist(), torch.dropout(batch, 0.5, True).tolist()) for batch in loader]

    assert run() == run() == run(num_workers=2, multiprocessing_context="fork")


@pytest.mark.parametrize("lengths", [[7, 3], [0.5, 0.25, 0.25]])
@pytest.mark.parametrize("own_generator", [False, True])
def test_random_split_gives_torchs_split(lengths, own_generator):
    import torch

    def split(module):
        generator = torch.Generator().manual_seed(42) if own_generator else torch.manual_seed(42)
        parts = module.random_split(range(10), lengths, *[generator] * own_generator)
        return [part.indices for part in parts]

    assert split(asyncloader) == split(torch.utils.data)


async def test_a_part_of_a_split_can_be_sliced():
    part, _ = asyncloader.random_split(asyncloader.TensorDataset(np.arange(5)), [3, 2], seed=0)
    (values,) = await part[0:2]
    assert values.tolist() == part.indices[0:2]
