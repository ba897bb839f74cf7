from importlib.metadata import version

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from fpdiag.cli.main import app


def iter_commands(command, path):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, f"{path} {name}")


COMMANDS = dict(iter_commands(get_command(app), "fpdiag"))


def test_nested_commands_are_collected():
    assert {"fpdiag train", "fpdiag listen make", "fpdiag generators check"} <= COMMANDS.keys()


@pytest.mark.parametrize("path", COMMANDS)
def test_command_and_every_parameter_have_help_text(path):
    assert COMMANDS[path].help
    assert [parameter.name for parameter in COMMANDS[path].params if not parameter.help] == []


def test_version_prints_the_installed_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"fpdiag {version('fpdiag')}\n")
