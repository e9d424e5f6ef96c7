"""Pretrained models under overload, and the CPU that padding costs."""

import asyncio
import functools
import time

from benchmarks import models, overload
from benchmarks.harness import OURS, Row, data_folder


def capacity(model):
    return overload.Results(data_folder("overload") / "capacities.jsonl").capacity(model)


def at_twice_the_capacity(model, server):
    rates = [2 * capacity(model)]
    tried = overload.SETTINGS[model][server]
    return max(overload.measure(model, server, settings, rates)[0]["all"] for settings in tried)


async def our_batches(model, texts):
    from asyncloader import Batcher

    options = {"transform": model.prepare, "collate_fn": model.collate, "cost": model.cost}
    async with Batcher(model, **options) as batcher:
        await from_32_callers(batcher.submit, texts)


async def no_batches(model, texts):
    for text in texts:
        model(model.collate([model.prepare(text)]))


async def batched(model, texts):
    from batched.aio import AsyncBatchProcessor
    from batched.types import PriorityStrategy

    processor = AsyncBatchProcessor(
        lambda batch: model(model.collate(list(map(model.prepare, batch)))),
        batch_size=8,
        max_batch_length=800,
        priority_strategy=PriorityStrategy.LENGTH,
        small_batch_threshold=0,
    )
    await from_32_callers(processor, texts)


async def from_32_callers(submit, texts):
    async def caller(remaining):
        for text in remaining:
            assert len(await submit(text)) == 384

    await asyncio.gather(*map(caller, [iter(texts)] * 32))


def cpu_for_each_text(embed):
    model, texts = models.warmed_up("minilm"), models.MiniLm.inputs()
    start = time.process_time()
    asyncio.run(embed(model, texts))
    return (time.process_time() - start) / len(texts) * 1000


ROWS = [
    *(
        Row(
            f"overload-{model}",
            f"Answers within {overload.DEADLINE} s from {models.MODELS[model].title} over HTTP, "
            "offered twice its capacity",
            {name: functools.partial(at_twice_the_capacity, model, name) for name in servers},
            unit="requests/s",
            prepare=functools.partial(capacity, model),
        )
        for model, servers in overload.SETTINGS.items()
    ),
    Row(
        "batcher-minilm-cpu",
        "CPU time for a text through MiniLM, with 32 callers and one long text in twenty",
        {
            name: functools.partial(cpu_for_each_text, embed)
            for name, embed in {
                OURS: our_batches,
                "no batching": no_batches,
                "batched": batched,
            }.items()
        },
        unit="ms",
        lower_is_better=True,
    ),
]
