import pickle

import numpy as np

from asyncloader.runtime.generators import generator_for
from asyncloader.runtime.sample import (
    WHOLE_BATCH,
    BatchContext,
    SampleContext,
    current_sample,
    get_rng,
    sample_seed,
)


def test_neighbouring_seeds_give_unrelated_numbers():
    firsts = np.array([generator_for(seed << 53).random() for seed in range(4000)])
    assert abs(firsts.mean() - 0.5) < 0.02
    assert abs(np.corrcoef(firsts[1:], firsts[:-1])[0, 1]) < 0.06


def test_it_spawns_and_pickles_like_any_generator():
    generator = generator_for(1)
    assert len({child.random() for child in generator.spawn(2) + generator.spawn(2)}) == 4
    assert pickle.loads(pickle.dumps(generator)).random() == generator.random()


def test_a_samples_generator_does_not_depend_on_which_sample_asks_first():
    positions, slots = range(100, 170), [50, 3, WHOLE_BATCH, 69, 51, 0, 3, 40, 51]
    batch = BatchContext(7, positions)
    expected = {slot: generator_for(sample_seed(batch, slot)) for slot in slots}
    for slot in slots:
        token = current_sample.set(SampleContext(batch, slot))
        assert get_rng().random() == expected[slot].random()
        current_sample.reset(token)
