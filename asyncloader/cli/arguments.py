"""The command line."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from asyncloader.cli.text import printable

INDEX_OPTIONS = (
    "img_dir",
    "path_column",
    "label_column",
    "classes",
    "header",
    "skip_rows",
    "delimiter",
    "decimal",
    "encoding",
)
"""Keywords that only an index file takes. Like the next, each is a flag of the same name."""

ANNOTATION_OPTIONS = ("mask_column", "box_columns", "box_format", "normalized", "frame")

SHARD_OPTIONS = ("path_column", "label_column", "classes", "mask_column", "frame")
"""Those of the above that shards take too."""

READ_OPTIONS = ("timeout", "retries", "max_bytes", "max_pixels")

_SETTINGS = "|".join([*INDEX_OPTIONS, *ANNOTATION_OPTIONS, *READ_OPTIONS, "cache"])
_KEYWORD = re.compile(rf"(?<![^ (])(?:({_SETTINGS})=|(num_workers)\b)(?=(.?))")
_SWITCHES = {
    "root=, img_dir= or video_dir=": "--img-dir",
    'format="xywh"': "--box-format xywh",
    "normalized=True": "--normalized",
    "normalized=False": "--no-normalized",
    "header=True or False": "--header or --no-header",
    "header=True": "--header",
    "header=False": "--no-header",
    "max_sample_bytes": "--max-bytes",
    "label_column=[]": "--no-labels",
    "(a list for several, [] for none)": "(repeated for several) or --no-labels",
}
_IN_SHARDS = "In shards, a column is the extension of a sample's file, such as jpg or cls."


def as_flags(advice: str) -> str:
    """The library's advice, with its keywords spelled as this command takes them."""
    for keyword, flag in _SWITCHES.items():
        advice = advice.replace(keyword, flag)

    def spell(match: re.Match[str]) -> str:
        has_value = match[1] and match[3] not in " ,.;)"
        return "--" + (match[1] or match[2]).replace("_", "-") + (" " if has_value else "")

    return _KEYWORD.sub(spell, advice)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"asyncloader: {printable(message)} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow to import for every run

        print(version("asyncloader"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="asyncloader", description="Check, look at and time an image dataset.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True)
    for name, summary, add_options in (
        ("check", "read every sample; report missing, damaged and duplicate files", _check),
        ("preview", "draw a labelled batch as a PNG grid", _preview),
        ("bench", "measure how fast the data loads, and name the bottleneck", _bench),
    ):
        usage = "%(prog)s SOURCE [options]"
        command = commands.add_parser(
            name, prog=f"asyncloader {name}", usage=usage, help=summary, description=summary
        )
        add = command.add_argument
        add(
            "source",
            metavar="SOURCE",
            help="an index file, a folder or shards, local or remote",
        )
        add("more_shards", nargs="*", default=[], help=argparse.SUPPRESS)
        add_options(add)
        add("--traceback", action="store_true", help="show where an error was raised")
        _index(command.add_argument_group("index files", _IN_SHARDS).add_argument)
        if name == "bench":
            command.set_defaults(**dict.fromkeys(ANNOTATION_OPTIONS))
        else:
            _annotations(command.add_argument_group("masks and boxes").add_argument)
        _reading(command.add_argument_group("reading").add_argument)
    return top


Add = Callable[..., Any]


def _check(add: Add) -> None:
    add("--clean", metavar="FILE", help="write an index without the faulty rows")
    add("--force", action="store_true", help="replace FILE if it exists")
    add("--allow-duplicates", action="store_true", help="count files with equal bytes as good")
    add("--all", action="store_true", help="list every fault and class, not 20 of each kind")
    add("--json", action="store_true", help="print the whole report as JSON")


def _preview(add: Add) -> None:
    add("-o", "--output", metavar="FILE", default="preview.png", help="default: %(default)s")
    add("--force", action="store_true", help="replace FILE if it exists")
    add("--batch-size", **_whole(1, 1024), default=16, help="default: %(default)s")
    add("--size", **_whole(64, 512), default=224, help="a tile's side; default: %(default)s")
    add("--seed", **_whole(0), default=0, help="chooses the batch; default: %(default)s")
    add("--font", metavar="FILE", help="a TrueType font that has the labels' letters")


def _bench(add: Add) -> None:
    add("--seconds", type=_seconds, metavar="S", default=5.0, help="default: %(default)s")
    add("--batch-size", **_whole(1), default=64, help="default: %(default)s")
    add("--size", **_whole(1, 4096), default=224, help="the crop's side; default: %(default)s")
    add("--num-workers", **_whole(0), default=0, help="load in this many processes")
    add("--cache", metavar="FOLDER", help="keep bytes and decoded pixels here")
    add("--json", action="store_true", help="print the figures as JSON")


def _index(add: Add) -> None:
    column = {"type": _column, "metavar": "COLUMN"}
    add("--img-dir", metavar="FOLDER", help="what paths are relative to; default: the index")
    add("--path-column", **column, help="a name, a position from 0, or a template: {id}.jpg")
    add(
        "--label-column",
        **column,
        action="append",
        help="a name or a position; may be repeated",
    )
    add("--no-labels", dest="label_column", action="store_const", const=[], help="use no label")
    add("--classes", nargs="+", metavar="NAME", help="the class names, in order")
    add("--header", action=argparse.BooleanOptionalAction, help="whether there is a header row")
    add("--skip-rows", **_whole(0), help="lines above the table")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="default: comma, semicolon or tab")
    add("--decimal", choices=list(".,"), metavar="CHAR", help="the labels' decimal mark")
    add("--encoding", metavar="NAME", help="default: utf-8")


def _annotations(add: Add) -> None:
    column = {"type": _column, "metavar": "COLUMN"}
    add("--mask-column", **column, help="a name, a position, or a template: masks/{id}.png")
    add("--box-columns", **column, nargs="+", help="four columns, or one whose cells are lists")
    add("--box-format", choices=["xyxy", "xywh", "cxcywh"], help="default: xyxy")
    add("--normalized", action=argparse.BooleanOptionalAction, help="boxes are in fractions")
    add("--frame", choices=["stored", "upright"], help="what they lie on, if EXIF turns a photo")


def _reading(add: Add) -> None:
    header = {"type": _header, "action": "append", "metavar": "'NAME: VALUE'"}
    add("-H", "--http-header", **header, help="sent only to --img-dir's host, else the index's")
    setting = {"type": _setting, "action": "append", "metavar": "NAME=VALUE"}
    add("--storage-option", **setting, help="for a bucket, such as endpoint=URL or anonymous=true")
    add("--concurrency", **_whole(1), help="the most reads in flight; default: finds itself")
    add("--timeout", type=_seconds, metavar="S", help="for one request")
    add("--retries", **_whole(0), help="for a fault that may pass")
    add("--max-bytes", **_whole(1), help="the largest file to read")
    add("--max-pixels", **_whole(1), help="the largest image to decode")


def _whole(least: int, most: float = math.inf) -> dict[str, Any]:
    def convert(text: str) -> int:
        if text.isdecimal() and least <= int(text) <= most:
            return int(text)
        span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"must be a whole number {span}, not {text!r}")

    return {"type": convert, "metavar": "N"}


def _seconds(text: str) -> float:
    if re.fullmatch(r"\d*\.?\d+", text) and float(text):
        return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")


def _column(text: str) -> str | int:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _delimiter(text: str) -> str:
    return "\t" if text in (r"\t", "tab") else text


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:  # the text may be a token, so it is not repeated
        raise argparse.ArgumentTypeError("must have the form 'Name: value'")
    return name.strip(), value.strip()


def _setting(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("must have the form name=value")
    return name, {"true": True, "false": False}.get(value.lower(), value)
