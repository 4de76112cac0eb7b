"""Runs the command and example scripts in this process, which saves starting Python for each."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from click.testing import CliRunner

from streameval import cli
from streameval.cli.commands import streameval


class Printed(NamedTuple):
    stdout: str
    stderr: str


def invoke(*arguments, status=0, stdin=None):
    """Check that the command ends with this status and does not crash, and return what it printed."""
    words = [*map(str, arguments)]
    with patch.object(cli, "_exit_silently", sys.exit):  # The real one would close this process's output.
        result = CliRunner().invoke(streameval, words, stdin, catch_exceptions=False, prog_name="streameval")
    has_crashed = "Something unexpected" in result.stderr or "Traceback" in result.stderr
    assert (result.exit_code, has_crashed) == (status, False), result.output
    return Printed(result.stdout, result.stderr)


def run_command(*arguments, status=0):
    """Like `invoke`, but return only the standard output."""
    return invoke(*arguments, status=status).stdout


def run_script(path, *arguments):
    """Run a Python file as `__main__`, and return what it printed."""
    with patch.object(sys, "argv", [str(path), *arguments]), redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(path), run_name="__main__")
    return printed.getvalue()
