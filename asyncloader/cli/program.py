"""Running a command, and turning however it ends into one line and an exit status."""

import contextlib
import importlib
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence

from asyncloader.cli.arguments import as_flags, parser
from asyncloader.cli.text import explain, printable

_ERROR, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 if the data has faults, and 2 if the command could not run."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(argv)
    try:
        # Imported only now, so that --help needs no image or table library.
        command = importlib.import_module(f"asyncloader.cli.{options.command}")
        with _showing_warnings():
            status: int = command.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if options.traceback:
            raise
        print(f"asyncloader: {as_flags(explain(error))}", file=sys.stderr)
        return _ERROR
    return status


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.module != "failures":  # each command reports those in its own way
            tqdm.write(f"asyncloader: {printable(record.getMessage())}", sys.stderr)


@contextlib.contextmanager
def _showing_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("asyncloader"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
