"""When the machine or the user stops a command, its status says so, and no file is spoilt."""

import errno
import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from commands import fairsel

from fairsel_fast.cli import main
from fairsel_fast.common.atomic import new_file
from fairsel_fast.tables import writer

COLUMNS = "in.csv --label y --group g --prob p"


@pytest.fixture(autouse=True)
def rows(in_scratch_folder):
    Path("in.csv").write_text("y,g,p\n" + "1,a,.9\n0,b,.2\n1,b,.6\n0,a,.7\n" * 4)


def status_of(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["fairsel", *command.split()])
    with pytest.raises(SystemExit) as caught:
        main()
    return caught.value.code


@pytest.mark.parametrize("flags", ["", "--json"])
@pytest.mark.parametrize(("number", "status"), [(errno.ENOSPC, 2), (errno.EPIPE, 141)])
def test_output_that_cannot_be_written_is_no_failed_gate(flags, number, status, monkeypatch):
    class Failing(io.StringIO):
        def write(self, text):
            if text:
                raise OSError(number, os.strerror(number))
            return super().write(text)

    monkeypatch.setattr(sys, "stdout", Failing())
    monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
    assert status_of(f"audit {COLUMNS} {flags}", monkeypatch) == status
    assert ("standard output" in errors.getvalue()) == (status == 2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_a_full_standard_output_gives_one_line(flag):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "fairsel_fast", flag]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr


def test_a_fault_of_the_program_is_no_failed_gate(monkeypatch):
    monkeypatch.setattr("fairsel_fast.cli.columns.Columns.read", lambda *_: 1 / 0)
    assert status_of(f"audit {COLUMNS}", monkeypatch) == 3


def test_ctrl_c_during_a_write_leaves_nothing(monkeypatch):
    def long_write(db, *_):
        db.execute("SET threads = 2")
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        return db.sql("SELECT sum(hash(range)) FROM range(2_000_000_000)")

    monkeypatch.setattr(writer, "_as_text", long_write)
    # A job in the background starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = fairsel(f"threshold {COLUMNS} --review-budget 0.2 --out out.csv")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert (result.exit_code, os.listdir()) == (130, ["in.csv"])


@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_writers_exactly_one_succeeds(has_links, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "no links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(ValueError, match="never overwritten"), new_file(Path("out")) as slower:
        slower.write_text("the slower")
        with new_file(Path("out")) as quicker:
            quicker.write_text("the quicker")
    assert (Path("out").read_text(), sorted(os.listdir())) == ("the quicker", ["in.csv", "out"])
