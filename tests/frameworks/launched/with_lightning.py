"""Lightning's Trainer."""

import gc
import weakref

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from torch.utils import data as torchs

import asyncloader
from asyncloader import DataLoader
from tests.support import ranks
from tests.support.loading import Numbers, flat
from tests.support.ranks import RANK, RANKS, SIZE, each, numbers, samples_of_all_ranks


class Model(lightning.LightningModule):
    def __init__(self, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained, self.validated, self.fails_at = [], [], fails_at

    def training_step(self, batch, number):
        assert isinstance(batch, torch.Tensor)
        if len(self.trained) == self.fails_at:
            raise ZeroDivisionError
        self.trained.append(batch.tolist())
        return (self.weight * batch).sum()

    def validation_step(self, batch, number):
        self.validated.append(batch.tolist())

    def predict_step(self, batch, number):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def trainer(**options):
    return lightning.Trainer(
        **{"max_epochs": 2, "enable_checkpointing": "callbacks" in options} | options,
        accelerator="cpu",
        devices=RANKS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def fit(*loaders, ckpt_path=None, **options):
    trainer(**options).fit(model := Model(), *loaders, ckpt_path=ckpt_path)
    return model


@each(ranks.FIXED_ORDERS)
@pytest.mark.parametrize("kind", ranks.DATASETS)
def test_each_rank_gets_what_torchs_loader_gives_it(case, kind):
    def run(module, dataset):
        model = fit(*(module.DataLoader(dataset(), **case(module)) for _ in range(2)))
        predicted = trainer().predict(model, module.DataLoader(dataset(), **case(module)))
        return model.trained, model.validated, predicted

    assert run(asyncloader, ranks.DATASETS[kind]) == run(torchs, ranks.DATASETS["plain"])


@each(ranks.RANDOM_ORDERS)
def test_ranks_with_other_seeds_share_a_new_order_in_each_epoch(case):
    torch.manual_seed(RANK)
    trained = fit(DataLoader(Numbers(SIZE), **case())).trained
    first, second = trained[: len(trained) // 2], trained[len(trained) // 2 :]
    assert first != second
    for epoch in first, second:
        samples = samples_of_all_ranks(epoch)
        assert set(samples) == set(range(SIZE))
        assert len(samples) < SIZE + RANKS


@each(ranks.SHARDED)
def test_a_sharded_loader_is_not_sharded_again(case):
    own = case()
    expected = [batch.tolist() for _ in own.epochs(2) for batch in own]
    assert fit(case()).trained == expected


def test_the_loader_keeps_its_settings_and_reports_on_the_run():
    lightning.seed_everything(0, workers=True)
    try:
        loader = DataLoader(Numbers(12, bad=[5]), 3, shuffle=True, on_error="skip")
        model = fit(loader, max_epochs=1)
    finally:
        for name in "PL_GLOBAL_SEED", "PL_SEED_WORKERS":
            del ranks.os.environ[name]
    assert samples_of_all_ranks(model.trained) == [*range(5), *range(6, 12)]
    assert flat(ranks.from_all_ranks([index for index, _ in loader.failures])) == [5]
    assert loader.stats().batches == len(model.trained)
    model = weakref.ref(model)
    gc.collect()
    assert model() is None or RANKS > 1  # Lightning's exit hook for ranks keeps it
    assert len(flat(loader)) == 11


def test_workers_load_a_ranks_share():
    loader = DataLoader(Numbers(12), 3, shuffle=True, num_workers=1)
    assert samples_of_all_ranks(fit(loader, max_epochs=1).trained) == [*range(12)]
    assert not loader.dataset.read


@ranks.two_ranks
def test_sharding_can_be_turned_off():
    trained = fit(DataLoader(range(4), 2), max_epochs=1, use_distributed_sampler=False).trained
    assert trained == [[0, 1], [2, 3]]


@each(ranks.RESUMABLE)
def test_a_run_resumes_from_every_checkpoint(case, folder):
    saving = [
        ModelCheckpoint(folder, "{step}-in", save_top_k=-1, every_n_train_steps=2 // RANKS + 1),
        ModelCheckpoint(folder, "{step}-end", save_top_k=-1),
    ]
    whole = fit(case(), callbacks=saving).trained
    paths = sorted(folder.glob("*.ckpt"))
    assert len(paths) >= 4
    for path in paths:
        step = int(path.name.removeprefix("step=").partition("-")[0])
        assert fit(case(), ckpt_path=path).trained == whole[step:], path.name


@each({name: ranks.RESUMABLE[name] for name in ("shuffle", "stream of no length")})
@pytest.mark.parametrize("limit", [1.0, 2])
def test_a_run_resumes_from_a_checkpoint_in_validation(case, limit, folder):
    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    options = {"val_check_interval": 1, "limit_train_batches": limit}
    whole = fit(case(), DataLoader(range(2)), callbacks=[saving], **options).trained
    for step in range(1, len(whole)):
        path = folder / f"step={step}.ckpt"
        assert fit(case(), DataLoader(range(2)), ckpt_path=path, **options).trained == whole[step:]


@each({name: ranks.RESUMABLE[name] for name in ("shuffle", "stream of no length")})
@pytest.mark.parametrize("ending", ["max_steps", "error"])
def test_a_run_that_was_cut_short_goes_on_where_it_stopped(case, ending, folder):
    torch.manual_seed(0)
    whole = fit(case()).trained
    torch.manual_seed(0)
    if ending == "error":
        with pytest.raises(ZeroDivisionError):
            (first := trainer()).fit(Model(fails_at=1), case())
    else:
        (first := trainer(max_steps=1)).fit(Model(), case())
    first.save_checkpoint(folder / "last.ckpt")
    rest = fit(case(), ckpt_path=folder / "last.ckpt", max_epochs=None, max_steps=len(whole))
    assert rest.trained == whole[1:]


def test_a_sampler_without_a_state_resumes_between_epochs_only(folder):
    def loader():
        return DataLoader(range(SIZE), 2, sampler=ranks.Backwards())

    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
    whole = fit(loader(), callbacks=[saving]).trained
    half = len(whole) // 2
    assert fit(loader(), ckpt_path=folder / f"step={half}.ckpt").trained == whole[half:]
    with pytest.raises(ValueError, match="Backwards, has no state_dict"):
        fit(loader(), ckpt_path=folder / "step=1.ckpt")
    other = DataLoader(range(4), 1)
    trained = fit(other, ckpt_path=folder / f"step={half}.ckpt").trained
    assert samples_of_all_ranks(trained) == [*range(4)]


@pytest.mark.parametrize("limit", [1.0, 1])
def test_loaders_from_a_hook_go_on_to_new_orders_despite_a_peek(limit):
    class Reloading(Model):
        def train_dataloader(self):
            return DataLoader(range(40), 10, shuffle=True, seed=0)

        def on_train_epoch_start(self):
            if RANK == 0:
                next(iter(self.trainer.train_dataloader))

    expected = fit(Reloading().train_dataloader(), limit_train_batches=limit).trained
    assert expected[0] != expected[len(expected) // 2]
    for every in 0, 1:
        options = {"reload_dataloaders_every_n_epochs": every, "limit_train_batches": limit}
        trainer(**options).fit(model := Reloading())
        assert model.trained == expected


def test_several_loaders_and_overfitting_are_as_with_torchs():
    class Both(Model):
        def training_step(self, batch, number):
            return super().training_step(torch.cat([batch["a"], batch["b"]]), number)

    def run(module):
        loaders = {"a": module.DataLoader(range(8), 2), "b": module.DataLoader(range(8, 16), 2)}
        trainer().fit(model := Both(), loaders)
        shuffled = module.DataLoader(range(8), 2, shuffle=True)
        return model.trained, fit(shuffled, overfit_batches=1).trained

    assert run(asyncloader) == run(torchs)


def test_a_prediction_writer_gets_the_indices():
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, indices):
            self.pair = predictions, indices[0]

    loader = DataLoader(Numbers(SIZE), 4, shuffle=True, drop_last=True)
    trainer(callbacks=[writer := Writer("epoch")], enable_checkpointing=False).predict(
        Model(), loader
    )
    assert writer.pair[0] == writer.pair[1]
    assert samples_of_all_ranks(writer.pair[0]) == [*range(SIZE)]


@ranks.two_ranks
def test_parquet_is_dealt_by_its_row_groups(folder):
    import pyarrow.parquet

    table = pyarrow.table({"file": [bytes([number]) for number in range(40)]})
    pyarrow.parquet.write_table(table, folder / f"{RANK}.parquet", row_group_size=5)
    fields = (asyncloader.fields.File("file", decode=ord),)
    rows = asyncloader.TableDataset(folder / f"{RANK}.parquet", fields).map(sum)
    (run := trainer(max_epochs=1)).fit(model := Model(), DataLoader(rows, 4, shuffle=True))
    assert samples_of_all_ranks(numbers(model.trained)) == [*range(40)]
    assert type(run.train_dataloader.sampler) is asyncloader.DistributedSampler


@ranks.one_rank
def test_the_older_package_name_works_too():
    import pytorch_lightning

    class Predicting(pytorch_lightning.LightningModule):
        def predict_step(self, batch, number):
            return type(batch)

    old = pytorch_lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    assert old.predict(Predicting(), DataLoader(Numbers(2), 2)) == [torch.Tensor]
