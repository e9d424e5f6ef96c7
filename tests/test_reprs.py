import functools
from dataclasses import dataclass

import numpy as np
import pytest

import asyncloader as al
from asyncloader import fields as F
from asyncloader import transforms as T

URL = "https://user:secret@example.org/images?token=secret"


@dataclass
class Client:
    token: str = "secret"

    def __call__(self, value):
        return value

    def fetch(self, value):
        return value


class Database(al.Dataset):
    asked = 0

    def __len__(self):
        self.asked += 1
        return 4

    def __repr__(self):
        return "secret"


def test_a_loader_shows_its_dataset_and_what_was_chosen():
    loader = al.DataLoader(al.TensorDataset(np.zeros((1200, 3))), 64, True, on_error="skip")
    assert repr(loader) == (
        "<DataLoader of <TensorDataset of 1,200 samples, shapes=[[1200, 3]]>, "
        "sampler=<RandomSampler>, batch_size=64, on_error='skip'>"
    )
    loader = al.DataLoader([1, 2], batch_sampler=[[0], [1]], collate_fn=sum)
    assert repr(loader) == "<DataLoader of <list>, batch_sampler=<list>, collate_fn=sum>"


def test_a_stream_shows_its_operators_as_they_run():
    stream = al.IterableDataset.from_iterable(range(9)).map(str).shuffle(4).shard(1, 2)
    shown = "<range>.shard(1, 2).shuffle(4).map(...)"
    assert repr(al.DataLoader(stream)) == f"<DataLoader of {shown}>"
    assert repr(al.ChainDataset([stream])) == f"<ChainDataset, datasets=[{shown}]>"


@pytest.mark.parametrize(
    "function", [Client(), Client().fetch, functools.partial(Client.fetch, "secret")]
)
def test_no_token_is_shown(function, tmp_path):
    (tmp_path / "a.csv").write_text("path,label\na.jpg,0\n")
    transform = T.Compose([T.RandomApply([function]), function])
    headers = {"Authorization": "secret"}
    datasets = [
        al.CsvImageDataset(tmp_path / "a.csv", URL, transform, function, headers=headers),
        al.TableDataset({"id": [1]}, [F.Image(URL + "{id}")], function).map(function),
        al.TarDataset(URL, transform, headers=headers).filter(function),
        al.ConcatDataset([Database(), ["secret"]]),
    ]
    for dataset in datasets:
        loader = al.DataLoader(dataset, collate_fn=function, worker_init_fn=function)
        assert "secret" not in repr(loader)


def test_a_users_length_is_not_asked_for():
    database = Database()
    loader = al.DataLoader(al.StackDataset(database.map(abs)))
    before = database.asked
    assert "<StackDataset, datasets=[<MappedDataset, dataset=<Database>, function=abs>]>" in repr(
        loader
    )
    assert database.asked == before


def test_a_long_list_is_cut():
    assert repr(al.ConcatDataset([[0]] * 1020)).endswith("<list>, and 1,000 more]>")


@pytest.mark.full
def test_torchvisions_steps_are_shown():
    from torchvision import transforms

    steps = transforms.Compose([transforms.CenterCrop(8), Client()])
    dataset = al.TensorDataset([1]).map(steps)
    assert repr(dataset).endswith("function=Compose([CenterCrop(size=(8, 8)), <Client>])>")
