"""The `streameval` command. It parses arguments and prints, and `streameval.evaluation` does the work."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec


def main() -> None:
    """Run the command, or say what to install if its extra is missing."""
    atexit.register(gc.freeze)  # Python's last collection would spend a tenth of a second on the modules.
    if absent := [name for name in ("click", "pyarrow") if find_spec(name) is None]:
        print(
            f"The streameval command needs {' and '.join(absent)}.\n"
            'Install the cli extra: pip install ".[cli]" in a clone of streameval.',
            file=sys.stderr,
        )
        sys.exit(2)
    with exit_statuses():
        from streameval.cli.commands import streameval

        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            streameval(prog_name="streameval")
        finally:
            if sys.stdout:
                sys.stdout.flush()


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Exit as a shell would on Ctrl-C or a closed pipe, and with 2 on a crash, since 1 is a failed check."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        _exit_silently(141)
    except Exception as error:
        import click

        if isinstance(error, click.ClickException | click.exceptions.Exit):
            raise
        with suppress(OSError):
            print(f"Error: {_error_text(error)}", file=sys.stderr, flush=True)
        _exit_silently(2)


def _error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        subject = repr(error.filename) if error.filename else "Cannot write"
        return f"{subject}: {error.strerror}."
    if os.environ.get("STREAMEVAL_DEBUG"):
        return "".join(traceback.format_exception(error))
    return f"Something unexpected went wrong: {error!r}.\nSet STREAMEVAL_DEBUG=1 to see where."


def _exit_silently(status: int) -> None:
    for descriptor in (1, 2):  # Otherwise Python's last flush fails too, and sets another status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.exit(status)
