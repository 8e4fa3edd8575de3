"""Running the command line within the test's own process."""

import json
import re

import pytest
from typer.testing import CliRunner

from fairsel_fast.cli import app


def fairsel(command):
    return CliRunner().invoke(app, command.split())


def parsed(command):
    result = fairsel(f"{command} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


def overriding(command, flags):
    """The command with these flags in place of its own of those names."""
    for name in re.findall(r"--[\w-]+", flags):
        command = re.sub(rf" {name} [^-]\S*", "", command)
    return f"{command} {flags}"
