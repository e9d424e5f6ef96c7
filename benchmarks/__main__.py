"""Time asyncloader beside its peers: python -m benchmarks [PATTERN ...] [--photos FOLDER]."""

import argparse
import contextlib
import fnmatch
import importlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs, report, without
from benchmarks.harness import OURS, compile_background_kernels

ROOT = Path(__file__).resolve().parent.parent


def all_rows():
    for path in sorted((ROOT / "benchmarks/rows").glob("[!_]*.py")):
        for row in importlib.import_module(f"benchmarks.rows.{path.stem}").ROWS:
            yield path.stem, row


def in_own_process(*arguments):
    """Run `benchmarks.contender` and return its figure, or None after showing why it failed."""
    command = [sys.executable, "-m", "benchmarks.contender", *arguments]
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(
            command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with any workers that it left
        output.seek(0)
        lines = output.read().splitlines()
    for line in lines:
        if "figure: " in line:
            return float(line.rpartition("figure: ")[2])
    print(*arguments, "failed:", *lines[-1:], file=sys.stderr)
    return None


def measure(module, row, runs, only_ours):
    if row.prepare:
        in_own_process(module, row.name)
    figures = {name: [] for name in row.contenders if name == OURS or not only_ours}
    for _ in range(runs):  # interleaved, so that a busy spell hits all contenders alike
        for name, seen in figures.items():
            seen.append(in_own_process(module, row.name, name))
    medians = {n: None if None in seen else statistics.median(seen) for n, seen in figures.items()}
    return {
        "name": row.name,
        "what": row.what,
        "unit": row.unit,
        "lower_is_better": row.lower_is_better,
        "figures": medians,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="row names, with wildcards")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; by default, generated ones")
    parser.add_argument("--data", type=Path, help="keep the inputs here between runs")
    parser.add_argument("--runs", type=int, default=1, help="the median counts")
    parser.add_argument("--only-ours", action="store_true", help="leave the peers out")
    parser.add_argument("--save", type=Path, help="append the results to this JSON Lines file")
    parser.add_argument("--without", choices=without.PARTS, help="switch one part of ours off")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    options = parser.parse_args()
    if options.without:
        os.environ["BENCHMARK_WITHOUT"], options.only_ours = options.without, True
        if options.patterns == ["*"]:
            options.patterns = without.PARTS[options.without][:1]

    with tempfile.TemporaryDirectory() as scratch:
        data = (options.data or Path(scratch)).resolve()
        os.environ["BENCHMARK_DATA"] = str(data)
        rows = [
            (module, row)
            for module, row in all_rows()
            if any(fnmatch.fnmatch(row.name, pattern) for pattern in options.patterns)
        ]
        if options.list or not rows:
            print(*(f"{row.name}: {row.what}" for _, row in rows or all_rows()), sep="\n")
            return not rows
        inputs.gather_photos(options.photos)
        compile_background_kernels()
        failed = False
        with inputs.served(data) as os.environ["BENCHMARK_ORIGIN"]:
            for module, row in rows:
                result = measure(module, row, options.runs, options.only_ours)
                failed |= None in result["figures"].values()
                print(report.line(result), flush=True)
                if options.save:
                    with options.save.open("a") as file:
                        print(json.dumps(result), file=file)
        return failed


sys.exit(main())
