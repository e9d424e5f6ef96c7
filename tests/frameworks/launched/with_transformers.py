"""Hugging Face's Trainer."""

import numpy as np
import pytest
import torch
import transformers
from torch.utils import data as torchs

from asyncloader import DataLoader, IterableDataset, TensorDataset
from tests.support import ranks
from tests.support.loading import Numbers, flat
from tests.support.ranks import RANK, RANKS, SIZE, each, numbers, samples_of_all_ranks


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.trained = []

    def forward(self, labels):
        if self.training:
            self.trained.append(labels.tolist())
        return {"loss": super().forward(labels[:, None].float()).sum(), "logits": labels}


def labelled(number):
    return {"labels": np.float64(ranks.noisy(number))}


def make(folder, kind=transformers.Trainer, dataset=None, **options):
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        logging_strategy="no",
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        dataloader_pin_memory=False,
        **{"num_train_epochs": 2, "save_strategy": "no"} | options,
    )
    return kind(Model(), arguments, train_dataset=dataset)


def keeping_ours(prepares=True, **order):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = DataLoader(self.train_dataset, **order)
            return self.accelerator.prepare(loader) if prepares else loader

        def get_test_dataloader(self, dataset):
            return self.accelerator.prepare(DataLoader(dataset, 2))

    return Trainer


DATASETS = {
    "async": lambda: Numbers(SIZE).map(labelled),
    "ready": lambda: TensorDataset(np.arange(SIZE)).map(sum).map(labelled),
}


@each(DATASETS)
@pytest.mark.parametrize("kind", [transformers.Trainer, keeping_ours(batch_size=2, shuffle=True)])
def test_the_ranks_share_training_and_prediction(case, kind, folder):
    (trainer := make(folder, kind, case(), num_train_epochs=1)).train()
    samples = samples_of_all_ranks(numbers(trainer.model.trained))
    assert (set(samples), len(samples)) == (set(range(SIZE)), SIZE + (RANKS > 1))
    assert trainer.predict(case()).predictions.astype(int).tolist() == [*range(SIZE)]


@pytest.mark.parametrize("kind", [transformers.Trainer, keeping_ours(batch_size=2)])
def test_the_ranks_share_a_stream(kind, folder):
    stream = IterableDataset.from_iterable(range(12)).shuffle(4).map(labelled)
    (trainer := make(folder, kind, stream, num_train_epochs=1)).train()
    assert samples_of_all_ranks(numbers(trainer.model.trained)) == [*range(12)]


def sharded():
    return torchs.DistributedSampler(range(SIZE), RANKS, RANK)


@each(
    {
        "prepared": lambda: keeping_ours(batch_size=2, shuffle=True),
        "torch's sampler": lambda: keeping_ours(**ranks.RANDOM_ORDERS["torch's"]()),
        "user's sampler": lambda: keeping_ours(batch_size=2, sampler=ranks.Backwards()),
        "not prepared": lambda: keeping_ours(prepares=False, batch_size=2, sampler=sharded()),
    }
)
@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_run_resumes_from_every_checkpoint(case, accumulated, folder):
    def train(checkpoint=None, **options):
        options["gradient_accumulation_steps"] = accumulated
        (trainer := make(folder, case(), DATASETS["async"](), **options)).train(checkpoint)
        return trainer.model.trained

    whole = train(save_strategy="steps", save_steps=1)
    half = len(whole) // 2
    assert flat(whole[:half]) != flat(whole[half:])
    ends = [min(end, half) for end in range(accumulated, half + accumulated, accumulated)]
    for step, done in enumerate([*ends, *(half + end for end in ends[:-1])], 1):
        assert train(str(folder / f"checkpoint-{step}")) == whole[done:]
