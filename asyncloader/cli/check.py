"""`asyncloader check`: read and decode every sample, and report what is wrong."""

import functools
import sys
from argparse import Namespace

from simplejpeg import decode_jpeg
from tqdm import tqdm
from xxhash import xxh3_128_digest

from asyncloader import DataLoader
from asyncloader.cli import cleaning
from asyncloader.cli.findings import Finding, Findings, Verdict
from asyncloader.cli.output import checked_target
from asyncloader.cli.probe import Probe
from asyncloader.cli.report import Report
from asyncloader.cli.source import Source, open_source
from asyncloader.media.images.decode import MAX_PIXELS, decode
from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.jpeg_header import read_header
from asyncloader.media.pixels import check_size
from asyncloader.runtime.cpus import usable_cpus

_BATCH_SIZE = 128
_LINES_LISTED = 20
_ROWS_WORTH_FORKING = 20_000


def run(options: Namespace) -> int:
    source = open_source(options)
    target = None
    if options.clean is not None:
        target = checked_target(options.clean, cleaning.suffixes(source), source, options.force)
    findings = _examine_all(source, options)
    if not options.allow_duplicates:
        findings.mark_duplicates()
    report = Report(source, findings)
    try:
        if target:
            report.cleaned = cleaning.write_cleaned(source, findings.rows(Verdict.GOOD), target)
    finally:  # the reading may have taken hours, so its outcome is shown even if writing fails
        lines = (
            report.json() if options.json else report.text(None if options.all else _LINES_LISTED)
        )
        sys.stdout.writelines(f"{line}\n" for line in lines)
    return 1 if report.fault_count else 0


def _examine_all(source: Source, options: Namespace) -> Findings:
    probe = Probe(source.dataset, functools.partial(_examine, options.max_pixels or MAX_PIXELS))
    workers = _workers(source, options)
    loader: DataLoader[Finding] = DataLoader(
        probe,
        _BATCH_SIZE,
        collate_fn=list,
        concurrency=options.concurrency,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    findings = Findings(len(probe))
    faults = 0
    with tqdm(total=len(probe), unit=" files", disable=None, leave=False) as bar:
        for batch in loader:
            faults += findings.extend(batch)
            bar.set_postfix_str(f"{faults:,} bad", refresh=False)
            bar.update(len(batch))
    return findings


def _workers(source: Source, options: Namespace) -> int:
    """Small local files keep threads waiting for the GIL. A limit on reads is for one process."""
    many = source.dataset.index.local and len(source.dataset) >= _ROWS_WORTH_FORKING
    can_fork = sys.platform == "linux" and usable_cpus() > 1
    return usable_cpus() if many and can_fork and options.concurrency is None else 0


def _examine(max_pixels: int, data: bytes) -> Finding:
    size = _sound_jpeg_size(data, max_pixels) or decode(data, "RGB", True, max_pixels).full_size
    return Finding(Verdict.GOOD, *size, xxh3_128_digest(data))


def _sound_jpeg_size(data: bytes, max_pixels: int) -> tuple[int, int] | None:
    """A shortcut that leaves any file with the least oddity to the dataset's own decoder.

    At the smallest scale and in grey, libjpeg still goes through every bit of every channel.
    """
    if not data.startswith(JPEG_START):
        return None
    height, width, _, orientation = read_header(data)
    check_size(height, width, max_pixels)
    try:
        decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError:
        return None
    return orientation.turn_size((height, width))
