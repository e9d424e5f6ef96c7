"""`asyncloader check`: read and decode every sample, and report what is wrong."""

import functools
import itertools
import sys
from argparse import Namespace
from typing import Any

import numpy as np
from simplejpeg import decode_jpeg
from tqdm import tqdm
from xxhash import xxh3_128_digest

from asyncloader import DataLoader
from asyncloader.cli import cleaning
from asyncloader.cli.examining import Examine, examined
from asyncloader.cli.findings import Finding, Findings, Verdict
from asyncloader.cli.output import checked_target
from asyncloader.cli.report import Report
from asyncloader.cli.shards import Examined, Shards
from asyncloader.cli.source import Source, open_source
from asyncloader.media.images.decode import MAX_PIXELS, decode
from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.jpeg_header import read_header
from asyncloader.media.images.mask import decode_mask
from asyncloader.media.orientation import Orientation, Size
from asyncloader.media.pixels import check_size
from asyncloader.runtime.cpus import usable_cpus

_BATCH_SIZE = 128
_LINES_LISTED = 20
_ROWS_WORTH_FORKING = 20_000


def run(options: Namespace) -> int:
    source = open_source(options)
    max_pixels = options.max_pixels or MAX_PIXELS
    examiners = functools.partial(_examine, max_pixels), functools.partial(_mask_size, max_pixels)
    if isinstance(source, Shards):
        if options.clean is not None:
            raise ValueError(
                'shards have no index for --clean to copy; load them with on_error="skip", or '
                "pack them again without the samples that --json lists"
            )
        return _show(Report(source, _examine_shards(source, options, *examiners)), options)
    target = None
    if options.clean is not None:
        target = checked_target(options.clean, cleaning.suffixes(source), source, options.force)
    findings = _examine_all(source, options, *examiners)
    report = Report(source, findings)
    try:
        if target:
            report.cleaned = cleaning.write_cleaned(source, findings.rows(Verdict.GOOD), target)
    finally:  # the reading may have taken hours, so its outcome is shown even if writing fails
        status = _show(report, options)
    return status


def _show(report: Report, options: Namespace) -> int:
    lines = report.json() if options.json else report.text(None if options.all else _LINES_LISTED)
    sys.stdout.writelines(f"{line}\n" for line in lines)
    return 1 if report.fault_count else 0


def _examine_shards(shards: Shards, options: Namespace, image: Examine, mask: Examine) -> Findings:
    def finding_for(sample: Examined) -> Finding:
        shards.add(sample)
        found: Finding = sample.image
        if found.verdict == Verdict.GOOD and sample.mask is not None:
            fitted = shards.mask_on((found.height, found.width), found.turn, _stand_in(sample.mask))
            found = fitted if isinstance(fitted, Finding) else found
        return (found.verdict == Verdict.GOOD and shards.fault_in_label(sample)) or found

    samples = shards.examined(image, mask, shuffle=False)
    findings, faults = Findings(0), 0
    with tqdm(unit=" samples", disable=None, leave=False) as bar:
        for batch in DataLoader[list[Examined]](
            samples, _BATCH_SIZE, collate_fn=list, concurrency=options.concurrency
        ):
            faults += findings.extend(list(map(finding_for, batch)))
            bar.set_postfix_str(f"{faults:,} bad", refresh=False)
            bar.update(len(batch))
    findings.finish()
    if not options.allow_duplicates:
        findings.mark_duplicates()
    return findings


def _examine_all(source: Source, options: Namespace, image: Examine, mask: Examine) -> Findings:
    dataset = examined(source, image, mask)
    workers = _workers(source, options)
    loader: DataLoader[list[Any]] = DataLoader(
        dataset,
        _BATCH_SIZE,
        collate_fn=list,
        concurrency=options.concurrency,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    findings, samples = Findings(len(dataset)), itertools.count()
    faults = 0
    bad_boxes: dict[int, str] = {}
    with tqdm(total=len(dataset), unit=" files", disable=None, leave=False) as bar:
        for batch in loader:
            if source.annotations:
                batch = [[_fit(source, next(samples), bad_boxes, *files)] for files in batch]
            faults += findings.extend([finding for (finding,) in batch])
            bar.set_postfix_str(f"{faults + len(bad_boxes):,} bad", refresh=False)
            bar.update(len(batch))
    if not options.allow_duplicates:
        findings.mark_duplicates()
    if source.samples:
        findings.spread(source.samples.of_rows, source.samples.firsts)
    findings.mark_mismatched(bad_boxes)
    return findings


def _fit(
    source: Source, sample: int, bad_boxes: dict[int, str], image: Finding, mask: Any = None
) -> Finding:
    """The sample's finding, given its mask too. Its faulty boxes are added to `bad_boxes`."""
    annotations, rows = source.annotations, source.rows_of(sample)
    if annotations is None or image.verdict != Verdict.GOOD:
        return image
    size = image.height, image.width
    if annotations.masks:
        mask = annotations.mask_on(size, image.turn, rows[0], _stand_in(mask))
        if isinstance(mask, Finding):
            return mask
    boxes = annotations.boxes_on(size, image.turn, rows)
    bad_boxes.update((box.row, sys.intern(box.fault)) for box in boxes if box.fault)
    return image


def _stand_in(mask: Finding | tuple[int, ...]) -> Any:
    """An array of a mask's size, which is all that has been kept of it."""
    return mask if isinstance(mask, Finding) else np.broadcast_to(False, mask)


def _workers(source: Source, options: Namespace) -> int:
    """Small local files keep threads waiting for the GIL. A limit on reads is for one process."""
    many = source.is_local() and len(source.dataset) >= _ROWS_WORTH_FORKING
    can_fork = sys.platform == "linux" and usable_cpus() > 1
    return usable_cpus() if many and can_fork and options.concurrency is None else 0


def _examine(max_pixels: int, data: bytes) -> Finding:
    size, turn = _sound_jpeg(data, max_pixels) or decode(data, "RGB", True, max_pixels)[1:]
    return Finding(Verdict.GOOD, *size, xxh3_128_digest(data), turn=turn)


def _mask_size(max_pixels: int, data: bytes) -> tuple[int, ...]:
    return tuple(decode_mask(data, max_pixels=max_pixels).shape)


def _sound_jpeg(data: bytes, max_pixels: int) -> tuple[Size, Orientation] | None:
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
    return orientation.turn_size((height, width)), orientation
