"""`asyncloader check`: read and decode every sample, and report what is wrong."""

import functools
import hashlib
import math
import sys
from argparse import Namespace

from tqdm import tqdm

from asyncloader import DataLoader
from asyncloader.cli import cleaning
from asyncloader.cli.findings import DIGEST_BYTES, Finding, Findings, Verdict
from asyncloader.cli.output import checked_target
from asyncloader.cli.probe import Probe
from asyncloader.cli.report import Report
from asyncloader.cli.source import Source, open_source
from asyncloader.media.image import MAX_PIXELS, decode

_BATCH_SIZE = 128
_LINES_LISTED = 20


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
    loader: DataLoader[Finding] = DataLoader(
        probe, _BATCH_SIZE, collate_fn=list, concurrency=options.concurrency
    )
    findings = Findings(len(probe))
    faults = 0
    with tqdm(total=len(probe), unit=" files", disable=None, leave=False) as bar:
        for batch in loader:
            faults += findings.extend(batch)
            bar.set_postfix_str(f"{faults:,} bad", refresh=False)
            bar.update(len(batch))
    return findings


def _examine(max_pixels: int, data: bytes) -> Finding:
    # At its smallest scale a JPEG is still decoded to the last byte, so damage shows all the same.
    height, width = decode(data, "RGB", True, max_pixels, lambda *_: math.inf).full_size
    return Finding(Verdict.GOOD, height, width, hashlib.sha256(data).digest()[:DIGEST_BYTES])
