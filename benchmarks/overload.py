"""Answers a second within a deadline, from half to five times a model's capacity.

    python -m benchmarks.overload results.jsonl docs/serving.svg

What the results file holds already is not measured again.
"""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import time
from pathlib import Path

from benchmarks import models
from benchmarks.harness import OURS, SECONDS
from benchmarks.rows.serving import service

DEADLINE = 0.5
WARM_UP = 1.0
LOADS = (0.5, 1, 2, 3, 5)
# A title, the model, which requests count, and their share of all.
PANELS = [
    ("ResNet-18", "resnet", "all", 1),
    ("MiniLM", "minilm", "all", 1),
    ("MiniLM, the long texts among them", "minilm", "long texts", 1 / 20),
]
# The first of each has the batch size and the timeout that ours has. The others are tuned.
SETTINGS = {
    "resnet": {
        OURS: [{"timeout": DEADLINE}],
        "batched": [
            {"batch_size": 32, "timeout": DEADLINE},
            {"batch_size": 1, "timeout": DEADLINE},
            {"batch_size": 2, "timeout": DEADLINE, "shortest_first": True},
        ],
        "LitServe": [
            {"max_batch_size": 32, "timeout": DEADLINE},
            {"max_batch_size": 4, "timeout": 0.35},
            {"max_batch_size": 8, "timeout": 0.25},
        ],
    },
    "minilm": {
        OURS: [{"timeout": DEADLINE}],
        "batched": [
            {"batch_size": 32, "timeout": DEADLINE},
            {"batch_size": 8, "timeout": DEADLINE, "shortest_first": True, "max_batch_length": 800},
        ],
        "LitServe": [
            {"max_batch_size": 32, "timeout": DEADLINE},
            {"max_batch_size": 1, "timeout": 0.4},
            {"max_batch_size": 2, "timeout": 0.3},
        ],
    },
}


async def answers_a_second(post, bodies, rate):
    """Requests come at random times, whatever has become of the earlier ones."""
    rng, answered = random.Random(0), []

    async def request(body, due):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(due + DEADLINE - time.perf_counter()):
                in_time = await post(body)
            if in_time and due >= start + WARM_UP:
                answered.append(body)

    # Given their number, the times of a Poisson process are uniform.
    offsets = [rng.uniform(0, WARM_UP) for _ in range(round(rate * WARM_UP))]
    offsets += [WARM_UP + rng.uniform(0, SECONDS) for _ in range(round(rate * SECONDS))]
    start = time.perf_counter()
    async with asyncio.TaskGroup() as requests:
        for offset, body in zip(sorted(offsets), itertools.cycle(bodies)):
            if (early := start + offset - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            requests.create_task(request(body, start + offset))
    long = sum(body.count(b" ") > 100 for body in answered)
    return {"all": len(answered) / SECONDS, "long texts": long / SECONDS}


def measure(model, server, settings, rates):
    """Start the server, and return its answers a second at each rate."""
    import aiohttp
    import uvloop

    bodies = [json.dumps({"input": value}).encode() for value in models.MODELS[model].inputs()]

    async def run(url):
        async def post(body):
            async with web.post(url, data=body) as reply:
                content = await reply.read()
                assert reply.status in (200, 503, 504), content
                return content.startswith(b'{"output":')

        async def until_idle():
            async with asyncio.timeout(120):
                while True:
                    with contextlib.suppress(aiohttp.ClientConnectionError):
                        sent = time.perf_counter()
                        if await post(bodies[0]) and time.perf_counter() - sent < DEADLINE / 3:
                            return
                    await asyncio.sleep(0.05)

        figures, headers = [], {"Content-Type": "application/json"}
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as web:
            for rate in rates:
                await until_idle()
                figures.append(await answers_a_second(post, bodies, rate))
        return figures

    with service("benchmarks.model_services", server, model, json.dumps(settings)) as url:
        return uvloop.run(run(url))


class Results:
    """Measurements in a JSON Lines file."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def find(self, **keys):
        saved = map(json.loads, self.path.read_text().splitlines())
        return next((row["figure"] for row in saved if keys.items() <= row.items()), None)

    def add(self, **row):
        print(json.dumps(row), flush=True)
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)

    def capacity(self, model):
        if self.find(model=model, server=None) is None:
            self.add(model=model, server=None, figure=models.capacity(model))
        return self.find(model=model, server=None)

    def at(self, loads, model, server, settings):
        keys = {"model": model, "server": server, "settings": settings}
        if missing := [load for load in loads if self.find(**keys, load=load) is None]:
            figures = measure(**keys, rates=[load * self.capacity(model) for load in missing])
            for load, figure in zip(missing, figures, strict=True):
                self.add(**keys, load=load, figure=figure)
        return [self.find(**keys, load=load) for load in loads]

    def sweep(self, model, server):
        """The figures at all loads, with the settings that do best at twice the capacity."""
        best, *others = SETTINGS[model][server]
        if others:
            best = max([best, *others], key=lambda s: self.at([2], model, server, s)[0]["all"])
        return self.at(LOADS, model, server, best)


def chart(results, path):
    from matplotlib import pyplot

    styles = {OURS: ("#2b6cb0", "o"), "batched": ("#c05621", "s"), "LitServe": ("#6b46c1", "^")}
    with pyplot.rc_context({"svg.fonttype": "none", "font.size": 8, "svg.hashsalt": "serving"}):
        figure, panels = pyplot.subplots(1, 3, figsize=(8.5, 3), layout="constrained")
        for axes, (title, model, counted, share) in zip(panels, PANELS, strict=True):
            capacity = results.capacity(model) * share
            ideal = [min(load, 1) * capacity for load in LOADS]
            axes.plot(LOADS, ideal, ":", color="grey", label="the model's capacity")
            for server in SETTINGS[model]:
                colour, marker = styles[server]
                label = server if server == OURS else f"{server}, tuned"
                rates = [figures[counted] for figures in results.sweep(model, server)]
                axes.plot(LOADS, rates, c=colour, marker=marker, label=label)
            axes.set(title=title, xticks=LOADS, ylim=(0, None))
            axes.set(xlabel="load, in times the capacity")
            axes.set(ylabel=f"answers a second within {DEADLINE} s")
            axes.xaxis.set_major_formatter("{x:g}x")
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    chart(Results(sys.argv[1]), sys.argv[2])
