"""What `fairsel` says of itself."""

import re

import pytest
from commands import fairsel

import fairsel_fast as fs
from fairsel_fast.cli import app

COMMANDS = [command.callback.__name__ for command in app.registered_commands]


def test_version():
    result = fairsel("--version")
    assert (result.exit_code, result.stdout) == (0, f"fairsel {fs.__version__}\n")


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_value_after_a_flag(command):
    result = fairsel(f"{command} --help")
    assert result.exit_code == 0 and "Usage" in result.stdout
    assert not re.search("<bool>|BOOL", result.stdout)


def test_info_prints_words_and_no_python():
    text = fairsel("info").stdout
    assert ", ".join(fs.backend_info()["cpu_isas"]) in text
    assert not re.search(r"\[|\b(True|False|None)\b", text)
