"""Keras 3, on torch."""

import types

import keras
import numpy as np
import pytest
from keras.src.trainers import data_adapters

from asyncloader import DataLoader, DistributedSampler, IterableDataset, TensorDataset
from tests.support import ranks
from tests.support.loading import Numbers, flat
from tests.support.ranks import SIZE, each, numbers

pytestmark = ranks.one_rank


def pair(number):
    return (np.float32([ranks.noisy(number)]),) * 2


def make():
    class Model(keras.Sequential):
        def train_step(self, data):
            trained.append(data[0][:, 0].tolist())
            return super().train_step(data)

    trained = []
    model = Model([keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model, trained


def shuffled():
    return DataLoader(Numbers(SIZE).map(pair), 4, shuffle=True, seed=0)


@each(
    {
        "plain": lambda: [pair(number) for number in range(SIZE)],
        "async": lambda: Numbers(SIZE).map(pair),
        "ready": lambda: TensorDataset(np.arange(SIZE)).map(sum).map(pair),
        "stream": lambda: IterableDataset.from_iterable(range(SIZE)).map(pair).filter(bool),
    }
)
def test_fit_evaluate_and_predict_see_each_sample_once(case):
    model, trained = make()
    loader = DataLoader(case(), 4)
    history = model.fit(loader, validation_data=DataLoader(case(), 3), epochs=2, verbose=0).history
    assert flat(numbers(trained)) == [*range(SIZE)] * 2
    assert history["val_loss"] == [0, 0] == [model.evaluate(loader, verbose=0)] * 2
    assert model.predict(loader, verbose=0)[:, 0].astype(int).tolist() == [*range(SIZE)]


def test_the_epochs_are_the_loaders_own_however_fit_is_called():
    own = shuffled()
    expected = [x[:, 0].tolist() for _ in range(3) for x, _ in own]
    (model, trained), loader = make(), shuffled()
    model.fit(loader, verbose=0)
    model.fit(x=loader, epochs=2, verbose=0)
    assert trained == expected
    model, trained = make()
    model.fit(shuffled(), epochs=3, initial_epoch=2, verbose=0)
    assert trained == expected[6:]


def test_a_backup_or_a_loaded_state_goes_on_where_it_stopped(tmp_path):
    def fit(loader, *callbacks, **options):
        model, trained = make()
        model.build((None, 1))
        model.fit(loader, epochs=2, callbacks=list(callbacks), verbose=0, **options)
        return trained

    loader, states = shuffled(), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: states.append(loader.state_dict())
    )
    whole = fit(loader, note)
    for done, state in enumerate(states[:-1], 1):
        (loader := shuffled()).load_state_dict(state)
        assert fit(loader, initial_epoch=done // 3) == whole[done:]

    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (1 - epoch))
    with pytest.raises(ZeroDivisionError):
        fit(shuffled(), keras.callbacks.BackupAndRestore(str(tmp_path)), crash)
    assert fit(shuffled(), keras.callbacks.BackupAndRestore(str(tmp_path))) == whole[3:]


def test_the_other_backends_get_arrays():
    adapter = data_adapters.get_data_adapter(shuffled())
    for batches in adapter.get_numpy_iterator(), adapter.get_jax_iterator():
        assert [(type(x), len(x)) for x, _ in batches] == [(np.ndarray, n) for n in (4, 4, 3)]


def test_what_keras_cannot_do_with_a_loader_is_refused(monkeypatch):
    model, trained = make()
    with pytest.raises(ValueError, match="excludes class_weight"):
        model.fit(shuffled(), class_weight={0: 1.0}, verbose=0)
    two = types.SimpleNamespace(auto_shard_dataset=True, num_data_shards=2)
    monkeypatch.setattr(keras.distribution, "distribution", lambda: two)
    with pytest.raises(ValueError, match="DistributedSampler with num_replicas=2"):
        model.fit(shuffled(), verbose=0)
    sampler = DistributedSampler(range(4), 2, 1, shuffle=False)
    model.fit(DataLoader(Numbers(4).map(pair), 2, sampler=sampler), verbose=0)
    assert numbers(trained) == [[1, 3]]
