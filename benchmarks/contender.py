"""Run one contender of one row, or with no contender prepare the row: MODULE ROW [CONTENDER]."""

import importlib
import os
import sys

from benchmarks import without

if __name__ == "__main__":
    module, name, *contender = sys.argv[1:]
    rows = importlib.import_module(f"benchmarks.rows.{module}").ROWS
    row = next(row for row in rows if row.name == name)
    if contender:
        if part := os.environ.get("BENCHMARK_WITHOUT"):
            without.switch_off(part)
        figure = row.contenders[contender[0]]()
    else:
        row.prepare()
        figure = 0
    print(f"figure: {figure}", flush=True)
    os._exit(0)  # some peers take long to shut down, which is not what is measured
