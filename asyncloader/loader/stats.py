"""What the loader has been doing, and what holds it back."""

import heapq
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from asyncloader.collate import default_collate
from asyncloader.datasets.recipe import SMALLEST_CACHED_IMAGE, Recipe
from asyncloader.engine.messages import BatchResult, LoadSpec
from asyncloader.runtime.sample import HostCost, ReadCounters
from asyncloader.runtime.steps import Where
from asyncloader.runtime.timing import Percentiles, Timings, duration, table
from asyncloader.storage.uris import redact

_UNTIMED = Percentiles()
_COUNTED = [field.name for field in fields(ReadCounters) if field.name != "hosts"]
_HOSTS_SHOWN, _HOSTS_KEPT = 5, 1000
_READS_HELD_UP = 8  # on average, by a host that is then named as the bottleneck


class HostStats(NamedTuple):
    """What one remote host has cost.

    Attributes:
        host: The host's scheme and name.
        seconds: The time lost to its slow answers, failed tries and waits, summed over reads.
        retries, failures: How many of its requests were sent again, and how many reads failed.
    """

    host: str
    seconds: float
    retries: int
    failures: int

    def __str__(self) -> str:
        counts = f"{self.retries:,} retries, {self.failures:,} failures"
        return f"{self.host}: {duration(self.seconds)}, {counts}"


@dataclass(frozen=True)
class LoaderStats:
    """The latest epoch so far. Print it for a table and a diagnosis.

    Attributes:
        samples, batches: How many have been delivered.
        seconds: The time that this took, including your own work between batches.
        samples_per_second: `samples` divided by `seconds`.
        bytes_per_second: What asyncloader itself has read from files or the network.
        read, decode, collate: The recent seconds for one call, as `Percentiles`. `decode` includes
            transforms, reads of local files, and a plain `__getitem__`.
        reads_in_flight: The reads under way now, or else when you last waited for a batch.
        retries: The requests that were sent again after a failure.
        hedges: The requests that were sent again because the answer was slow.
        cache_hits, cache_misses: How often `cache=` had, or lacked, what was asked for.
        failures: The number of samples that failed.
        waiting_share: The share of the time that you waited for a batch, from 0 to 1.
        bottleneck: "consumer", "read", "decode", "collate", "source", "blocked loop" or "blocking
            read". It is "unknown" before the first batch.
        diagnosis: The bottleneck in a sentence, with the setting that would help.
        slow_steps: The names of the steps that kept a transform off the fast path.
        hosts: A `HostStats` for each of the five remote hosts that have cost the most time, the
            costliest first.
    """

    samples: int = 0
    batches: int = 0
    seconds: float = 0.0
    samples_per_second: float = 0.0
    bytes_per_second: float = 0.0
    read: Percentiles = _UNTIMED
    decode: Percentiles = _UNTIMED
    collate: Percentiles = _UNTIMED
    reads_in_flight: int = 0
    retries: int = 0
    hedges: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    failures: int = 0
    waiting_share: float = 0.0
    bottleneck: str = "unknown"
    diagnosis: str = "No batch has been delivered yet."
    slow_steps: tuple[str, ...] = ()
    hosts: tuple[HostStats, ...] = ()

    def __str__(self) -> str:
        delivered = f"{self.samples:,} samples, {self.batches:,} batches, {self.seconds:.2f} s"
        speed = f"{self.samples_per_second:,.0f} samples/s"
        if self.bytes_per_second:
            speed += f", {self.bytes_per_second / 1e6:,.1f} MB/s read"
        rows = [
            ("delivered", delivered),
            ("speed", speed),
            ("read", self.read),
            ("decode", self.decode),
            ("collate", self.collate),
            ("reads in flight", self.reads_in_flight),
            ("retries, hedges", f"{self.retries:,}, {self.hedges:,}"),
            ("cache hits, misses", f"{self.cache_hits:,}, {self.cache_misses:,}"),
            ("failures", f"{self.failures:,}"),
            ("consumer waited", f"{self.waiting_share:.0%} of the time"),
        ]
        if self.slow_steps:
            rows.append(("off the fast path", ", ".join(self.slow_steps)))
        rows += [("" if n else "costliest hosts", host) for n, host in enumerate(self.hosts)]
        return f"{table(rows)}\n{self.diagnosis}"


@dataclass(frozen=True)
class Setting:
    """What the advice depends on."""

    engines: int
    concurrency: int | None
    users_async_code: bool
    users_sync_code: bool
    default_collate: bool
    users_stream: bool
    on_demand: bool
    slow_steps: tuple[str, ...]

    @classmethod
    def of(cls, spec: LoadSpec, recipe: Recipe, engines: int) -> "Setting":
        return cls(
            engines,
            spec.concurrency,
            recipe.uses(Where.CALLER_LOOP),
            recipe.uses(Where.ON_DEMAND) and (spec.concurrency or 1) == 1,
            spec.collate_fn is default_collate,
            spec.is_stream and spec.dataset.ready is None,
            spec.on_demand,
            recipe.slow_steps,
        )


class Recorder:
    """Adds up one epoch's costs as its batches are delivered."""

    def __init__(self, setting: Setting) -> None:
        self.samples = self.batches = self.reads_in_flight = 0
        self.waited = self.away = self.blocked = self.starved = 0.0
        self._setting = setting
        self._counters = ReadCounters()
        self._read, self._busy, self._decode, self._collate = (Timings() for _ in range(4))
        self._read_calls = 0
        self._decoding = self._collating = 0.0
        self._threads = 1
        self.drawing_step = ""
        """A step that has been found to draw from a global generator."""

    def record(self, result: BatchResult) -> None:
        if costs := result.costs:
            for took, busy in costs.reads:
                self._read.add(took)
                self._busy.add(busy)
            self._read_calls += costs.read_calls
            if costs.decodes:
                self._decode.extend(costs.decodes[:16])
                self._decoding += sum(costs.decodes)
            self._collate.add(costs.collate)
            self._collating += costs.collate
            if costs.threads > self._threads:
                self._threads = costs.threads
        if (counters := result.counters) and (
            counters.bytes_read or counters.cache_hits or counters.retries or counters.hosts
        ):
            _add(self._counters, counters)

    def snapshot(self, failures: int, reads_in_flight: int, source: ReadCounters) -> LoaderStats:
        reads_in_flight = reads_in_flight or self.reads_in_flight
        seconds = self.waited + self.away
        counters = ReadCounters()
        _add(counters, replace(source, bytes_read=0))  # a stream's count when they are delivered
        _add(counters, self._counters)
        hosts = tuple(
            HostStats(redact(root), cost.seconds, cost.retries, cost.failures)
            for root, cost in _costliest(counters, _HOSTS_SHOWN)
        )
        if not self.batches or not seconds:
            return LoaderStats(reads_in_flight=reads_in_flight, failures=failures, hosts=hosts)
        return LoaderStats(
            self.samples,
            self.batches,
            seconds,
            self.samples / seconds,
            counters.bytes_read / seconds,
            self._read.percentiles(),
            self._decode.percentiles(),
            self._collate.percentiles(),
            reads_in_flight,
            counters.retries,
            counters.hedges,
            counters.cache_hits,
            counters.cache_misses,
            failures,
            self.waited / seconds,
            *self._diagnose(seconds, counters),
            self._setting.slow_steps,
            hosts,
        )

    def _diagnose(self, seconds: float, counters: ReadCounters) -> tuple[str, str]:
        setting = self._setting
        capacity = seconds * setting.engines
        busy = self._busy.percentiles().mean
        if setting.users_async_code and busy > 1e-4 and busy * self._read_calls > 0.4 * capacity:
            return "blocking read", (
                "Blocking code inside the async __getitem__ keeps reads from overlapping: await it "
                "through asyncio.to_thread, or set num_workers."
            )
        if self.waited < 0.1 * seconds:
            return "consumer", "The consumer is the bottleneck: the loader keeps up as it is."
        if self.drawing_step:
            return "decode", (
                f"{self.drawing_step} draws from a global generator, so it runs one call at a time "
                "while you wait: set num_workers, or draw from get_rng()."
            )
        if setting.on_demand:
            is_collate = self._collating > max(self._decoding, self.starved)
            name = "source" if self.starved > 0.5 * self.waited else "decode"
            return "collate" if is_collate else name, (
                "Plain code runs only while you wait, as under torch. If it shares nothing with "
                "your step, set prefetch_factor=2 to load ahead. If it is thread-safe too, set "
                "concurrency, or else num_workers."
            )
        if self.blocked > 0.25 * seconds:
            return "blocked loop", (
                "A step that blocks the loop stops the dataset's reads meanwhile: await the step "
                'through asyncio.to_thread, or set runner="thread" if the dataset allows it.'
            )
        if self.starved > 0.5 * self.waited and not counters.bytes_read:
            return "source", (
                "The sampler or stream yields too slowly: move its slow work into .map(), which "
                "runs concurrently."
            )
        decoding = self._decoding / self._threads
        if not setting.default_collate and self._collating > max(self._decoding, 0.4 * capacity):
            return (
                "collate",
                "Collating is the bottleneck: move its work to the transform, or set num_workers.",
            )
        ours = not (setting.users_async_code or setting.users_stream)  # only ours take cache=
        cacheable = ours and counters.bytes_read and not counters.cache_hits + counters.cache_misses
        if decoding + self._collating / self._threads > 0.6 * capacity or not (
            self._read_calls or self.starved > 0.5 * self.waited
        ):
            if setting.users_sync_code:
                advice = "set concurrency if the dataset is thread-safe, or else num_workers"
            else:
                pays = cacheable and counters.bytes_read >= SMALLEST_CACHED_IMAGE * self.samples
                advice = "set cache= to decode only once, " if pays else ""
                advice += "set num_workers if transforms hold the GIL, or add CPUs"
            return "decode", f"Decoding and transforming are the bottleneck: {advice}."
        for root, cost in _costliest(counters, 1):
            if cost.retries + cost.failures and cost.seconds > _READS_HELD_UP * seconds:
                return "read", (
                    f"Reads have waited the longest for {redact(root)}, which refuses or fails "
                    "requests: drop its rows, or set cache= and immutable=True to read each once."
                )
        if setting.concurrency or not ours or not counters.bytes_read:
            advice = "raise concurrency"
        else:
            advice = "set cache=" if cacheable else "they end as the cache fills, up to cache_size"
        return "read", f"Slow reads from the network or the disk are the bottleneck: {advice}."


def _add(total: ReadCounters, more: ReadCounters) -> None:
    for name in _COUNTED:
        setattr(total, name, getattr(total, name) + getattr(more, name))
    for root, cost in more.hosts.copy().items():  # reads may be adding to it
        total.charge(root, cost.seconds, cost.retries, cost.failures)
    if len(total.hosts) > 2 * _HOSTS_KEPT:
        total.hosts = dict(_costliest(total, _HOSTS_KEPT))


def _costliest(counters: ReadCounters, count: int) -> list[tuple[str, HostCost]]:
    return heapq.nlargest(count, counters.hosts.items(), key=lambda entry: entry[1].seconds)
