"""Runs the command and example scripts in this process, which saves starting Python for each."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

from click.testing import CliRunner

from streameval import cli
from streameval.cli.commands import streameval


def run_command(*words, status=0):
    """Check the command's exit status, and return its standard output."""
    with patch.object(cli, "_exit_silently", sys.exit):  # The real one would close this process's output.
        result = CliRunner().invoke(streameval, words, catch_exceptions=False, prog_name="streameval")
    assert result.exit_code == status, result.output
    return result.stdout


def run_script(path, *arguments):
    """Run a Python file as `__main__`, and return what it printed."""
    with patch.object(sys, "argv", [str(path), *arguments]), redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(path), run_name="__main__")
    return printed.getvalue()
