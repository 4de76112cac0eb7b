"""The `streameval` command: arguments and printing, and no arithmetic."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec


def main() -> None:
    if absent := [name for name in ("click", "pyarrow") if find_spec(name) is None]:
        print(
            f"The streameval command needs {' and '.join(absent)}.\n"
            'Install the cli extra: pip install ".[cli]" in a clone of streameval.',
            file=sys.stderr,
        )
        sys.exit(2)
    with quiet_ends():
        from streameval.cli.commands import streameval

        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            streameval(prog_name="streameval")
        finally:
            if sys.stdout:
                sys.stdout.flush()


@contextmanager
def quiet_ends() -> Iterator[None]:
    """With the statuses that a shell gives these signals, and 2 for a crash, since 1 means a failed check."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        _end(141)
    except Exception as error:
        import click

        if isinstance(error, click.ClickException | click.exceptions.Exit):
            raise
        with suppress(OSError):
            print(f"Error: {_cause(error)}", file=sys.stderr, flush=True)
        _end(2)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return (
            f"{error.filename!r}: {error.strerror}." if error.filename else f"Cannot write: {error.strerror}."
        )
    if os.environ.get("STREAMEVAL_DEBUG"):
        return "".join(traceback.format_exception(error))
    return f"Something unexpected went wrong: {error!r}.\nSet STREAMEVAL_DEBUG=1 to see where."


def _end(status: int) -> None:
    for descriptor in (1, 2):  # Or the last flush fails too, and sets a status of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.exit(status)
