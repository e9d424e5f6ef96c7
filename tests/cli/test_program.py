import argparse
import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import threading
from importlib.metadata import version
from pathlib import Path

import pytest

from asyncloader.cli import arguments, main
from tests.support.server import Server, stall

ROOT = Path(__file__).parents[2]


def start(*words, stderr=subprocess.PIPE, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "asyncloader", *words],
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "required: command"),
        ("check", "required: SOURCE"),
        ("check nothing.csv", "nothing.csv: No such file"),
        ("check \x1b[2J.csv", "\\x1b[2J.csv"),
        ("check empty", "holds no images"),
        ("check empty --skip-rows 1", "--skip-rows is for an index file"),
        ("check a.png", "a PNG image"),
        ("check latin.csv", "--encoding 'cp1252'"),
        ("check latin.csv --encoding klingon", "klingon"),
        ("check latin.csv --img-dir nowhere", "--img-dir nowhere is not a folder"),
        ("check two.csv", "pass --label-column (repeated for several) or --no-labels"),
        ("check two.csv --label-column class", "line 2: the label is empty"),
        ("check two.csv --path-column x", "--path-column 'x' matches none"),
        ("check two.csv -H hush", "'Name: value'"),
        ("preview two.csv --size 9", "from 64 to 512, not '9'"),
        ("bench two.csv --seconds nan", "above 0, not 'nan'"),
    ],
)
def test_an_error_is_one_line(run, write, line, words):
    os.mkdir("empty")
    write("a.png")
    write("latin.csv", "path,label\na.png,café\n".encode("cp1252"))
    write("two.csv", "path,label,class\na.png,1,\n")
    outcome = run(*line.split())
    assert outcome.refused(words), outcome.err
    assert not outcome.out


def test_the_version(run):
    assert run("--version") == (0, f"{version('asyncloader')}\n", "")


def test_a_traceback_on_request():
    with pytest.raises(FileNotFoundError):
        main(["check", "nothing.csv", "--traceback"])


def test_the_manual_names_every_flag():
    manual = (ROOT / "docs/command.md").read_text()
    (commands,) = (a for a in arguments.parser()._actions if a.dest == "command")
    flags = {
        flag
        for command in commands.choices.values()
        for action in command._actions
        if action.default != argparse.SUPPRESS
        for flag in action.option_strings
    }
    assert len(flags) > 20
    assert [flag for flag in flags if f"`{flag}" not in manual] == []


def test_a_progress_bar_on_a_terminal_that_has_only_ascii(write):
    write("猫/a.png")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with start("check", ".", stderr=terminal, PYTHONIOENCODING="ascii") as program:
        assert b"\\u732b" in program.stdout.read()
    assert program.returncode == 0
    assert b"0/1" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_a_closed_pipe_is_no_error(write):
    write("index.csv", "path\n" + "gone.png\n" * 5000)
    with start("check", "index.csv", "--all") as program:
        program.stdout.readline()
        program.stdout.close()
        assert program.stderr.read() == b""
    assert program.returncode == 141


def test_ctrl_c_prints_nothing_and_leaves_nothing(write):
    asked = threading.Event()
    with Server() as server:
        server.fault = lambda request: asked.set() or stall
        write("index.csv", f"url\n{server.url}/a.png\n")
        with start("check", "index.csv", "--clean", "clean.csv") as program:
            asked.wait()
            program.send_signal(signal.SIGINT)
            assert program.communicate() == (b"", b"")
    assert (program.returncode, os.listdir()) == (130, ["index.csv"])
