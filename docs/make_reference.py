"""Writes reference.md from the signatures and docstrings of the public names: `make reference`.

A docstring is Markdown. Its `Args:` and `Attributes:` sections become tables.
"""

import enum
import functools
import importlib
import inspect
import json
import math
import pkgutil
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")

INTRODUCTION = """\
<!-- Made from the docstrings by `make reference`. Edit those, and not this file. -->

# Reference

Import each name from `asyncloader`, unless its section says otherwise. Where torch or torchvision
has the same name, the arguments have the same order and meaning, and a `seed=` keyword stands
beside each `generator=`."""

# Each section's title, opening words and names. A name that ends in `.*` is a whole module.
SECTIONS = [
    (
        "The loader",
        "See [Loading](loading.md), [Resuming](resuming.md) and [Workers](workers.md).",
        "DataLoader get_rng get_worker_info workers.info.WorkerInfo RayActors",
    ),
    (
        "Statistics",
        "`loader.stats()` returns these. See [Making it faster](faster.md).",
        "loader.stats.LoaderStats loader.stats.HostStats runtime.timing.Percentiles",
    ),
    (
        "Datasets",
        "See [Image files](datasets.md), [Tables](tables.md) and [Video](video.md).",
        "Dataset TableDataset CsvImageDataset ImageFolder CsvVideoDataset TensorDataset",
    ),
    (
        "Splitting and joining",
        "Wrapping a dataset keeps its fast path, and the place where it runs. A subclass that\n"
        "overrides `__getitem__` is always called.",
        "random_split Subset ConcatDataset StackDataset",
    ),
    ("Fields", "Use `from asyncloader import fields`. See [Tables](tables.md).", "fields.*"),
    (
        "Standard datasets",
        "See [Standard datasets](standard-datasets.md).",
        "MNIST FashionMNIST CIFAR10 CIFAR100 CocoDetection CocoCaptions",
    ),
    (
        "Streams",
        "See [Streams](streams.md) and [Tar shards](shards.md).",
        "IterableDataset ChainDataset TarDataset",
    ),
    (
        "Samplers",
        "A sampler follows the loader's seed and epoch, unless it has a `seed` or a `generator`.",
        "Sampler SequentialSampler RandomSampler SubsetRandomSampler WeightedRandomSampler "
        "BatchSampler BucketBatchSampler DistributedSampler",
    ),
    (
        "Collating",
        "See [Collating](loading.md#collating).",
        "default_collate default_convert pad_collate concat_collate pad_sequence",
    ),
    (
        "Reading and decoding",
        "See [Remote files](remote.md).",
        "read_bytes ConnectionOptions decode_image decode_video",
    ),
    (
        "Read errors",
        "Import these from `asyncloader.storage`.",
        "storage.ReadError storage.NotFoundError storage.AccessDeniedError "
        "storage.NotAllowedError storage.ReadTimeoutError storage.TooLargeError "
        "storage.RedirectError storage.ArchiveError storage.SourceChangedError",
    ),
    (
        "Transforms",
        "Use `from asyncloader import transforms`. See [Transforms](transforms.md).",
        "transforms.*",
    ),
    ("Serving", "See [Serving](serving.md).", "Batcher Overloaded serving.stats.BatcherStats"),
]

# The methods that these base classes introduce are called by the package alone.
INTERNAL_BASES = {"CellField", "FusedTransform", "SampleTransform", "_Mixing"}
# The methods that these introduce are described once, and not again for each subclass.
EXTENDED_BASES = {"Transform", "Field"}

_TABLE = re.compile(r"^(Args|Attributes):\n((?: +.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S[^:]*): (.*(?:\n +.*)*)", re.MULTILINE)


def entries(names):
    """The heading and the object for each of a section's names."""
    for name in names.split():
        if name.endswith(".*"):
            module = importlib.import_module(f"asyncloader.{name[:-2]}")
            yield from ((name[:-1] + each, getattr(module, each)) for each in module.__all__)
        else:
            module, _, last = f"asyncloader.{name}".rpartition(".")
            yield last, pkgutil.resolve_name(f"{module}:{last}")


def link(heading, text=None):
    return f"[`{text or heading}`](#{heading.lower().replace('.', '')})"


def our_bases(cls):
    """Python's own classes are left out, as their docstrings and signatures vary by version."""
    return [base for base in cls.__mro__ if base.__module__.startswith("asyncloader")]


def shown(value):
    """A default value, as it would be typed."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, str):
        return json.dumps(value if len(value) < 30 else value[:8] + "...")
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))}{',' * (len(value) == 1)})"
    if isinstance(value, int) and value >= 10_000:
        return f"{value:_}" if value % 2**20 else f"{value // 2**20} * 2**20"
    if value == math.inf:
        return "math.inf"
    return getattr(value, "__name__", None) or repr(value)


def signature(name, function, bound):
    """A call of `function` with its defaults and without annotations, as a block of code."""
    words = []
    for parameter in list(inspect.signature(function).parameters.values())[bound:]:
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        default = "" if parameter.default is parameter.empty else f"={shown(parameter.default)}"
        words.append(stars + parameter.name + default)
    lines = [f"{'await ' * inspect.iscoroutinefunction(function)}{name}("]
    for word in words:
        if len(lines[-1]) + len(word) > 88:
            lines.append("    ")
        lines[-1] += f"{word}, "
    call = "\n".join(line.rstrip() for line in lines).removesuffix(",")
    return f"```text\n{call})\n```"


def description(documented):
    def table(section):
        rows = [f"| {'Argument' if section[1] == 'Args' else 'Attribute'} | Meaning |", "|---|---|"]
        for names, text in _ENTRY.findall(textwrap.dedent(section[2])):
            names = ", ".join(f"`{name}`" for name in names.split(", "))
            text = " ".join(text.split()).replace("|", r"\|")
            rows.append(f"| {names} | {text} |")
        return "\n".join(rows) + "\n"

    return _TABLE.sub(table, inspect.cleandoc(documented.__doc__ or "")).strip()


def is_refusal(member):
    """Whether it is there only to raise an error, as a stream's `where` is."""
    function = getattr(member, "func", member)
    if member.__doc__ or not inspect.isfunction(function):
        return False
    return bool(re.search(r"^ +def .*:\n +raise ", inspect.getsource(function), re.MULTILINE))


def members(cls):
    """The public methods and properties, each as its nearest definition that has a docstring."""
    bases = our_bases(cls)
    for name in dict.fromkeys(name for base in bases for name in vars(base) if name[0] != "_"):
        owners = [base for base in bases if name in vars(base)]
        first = owners[-1]
        if first.__name__ in INTERNAL_BASES | EXTENDED_BASES - {cls.__name__}:
            continue
        found = [vars(owner)[name] for owner in owners]
        kinds = property | functools.cached_property | staticmethod | classmethod
        if not (inspect.isfunction(found[0]) or isinstance(found[0], kinds)):
            continue
        if not is_refusal(found[0]):
            yield name, next((member for member in found if member.__doc__), found[0])


def describe_member(heading, member):
    yield f"#### {heading}"
    if isinstance(member, staticmethod | classmethod):
        yield signature(heading, member.__func__, bound=isinstance(member, classmethod))
    elif inspect.isfunction(member):
        yield signature(member.__name__, member, bound=True)
    yield description(member)


def describe_class(heading, cls, described):
    """`described` has the heading of each member so far, so that an inherited one is a link."""
    constructors = [vars(base).get(n) for base in our_bases(cls) for n in ("__init__", "__new__")]
    constructor = next(filter(None, constructors), None)
    is_result = cls.__name__.endswith(("Stats", "Info", "Percentiles"))
    if constructor and not (is_result or issubclass(cls, enum.Enum | Exception)):
        yield signature(heading, constructor, bound=True)
    yield description(cls)
    if issubclass(cls, Exception):
        yield f"Subclass of {' and '.join(f'`{base.__name__}`' for base in cls.__bases__)}."
    own = dict(members(cls))
    if inherited := [link(described[m], name) for name, m in own.items() if m in described]:
        yield f"Also has {', '.join(inherited)}."
    for name, member in own.items():
        if member not in described:
            described[member] = f"{heading}.{name}"
            yield from describe_member(described[member], member)


def blocks():
    yield INTRODUCTION
    contents = ["| Section | Names |", "|---|---|"]
    for title, _, names in SECTIONS:
        links = ", ".join(link(name, name.rpartition(".")[2]) for name, _ in entries(names))
        contents.append(f"| [{title}](#{title.lower().replace(' ', '-')}) | {links} |")
    yield "\n".join(contents)
    described = {}
    for title, opening, names in SECTIONS:
        yield from (f"## {title}", opening)
        for heading, value in entries(names):
            yield f"### {heading}"
            if inspect.isclass(value):
                yield from describe_class(heading, value, described)
            else:
                yield from (signature(heading, value, bound=False), description(value))


def render():
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
