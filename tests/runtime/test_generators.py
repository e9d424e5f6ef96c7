import pickle

import numpy as np

from asyncloader.runtime.generators import generator_for


def test_neighbouring_seeds_give_unrelated_numbers():
    firsts = np.array([generator_for(seed << 53).random() for seed in range(4000)])
    assert abs(firsts.mean() - 0.5) < 0.02
    assert abs(np.corrcoef(firsts[1:], firsts[:-1])[0, 1]) < 0.06


def test_it_spawns_and_pickles_like_any_generator():
    generator = generator_for(1)
    assert len({child.random() for child in generator.spawn(2) + generator.spawn(2)}) == 4
    assert pickle.loads(pickle.dumps(generator)).random() == generator.random()
