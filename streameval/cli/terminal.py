"""What the command shows: results on standard output, and progress, notes and errors on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import click

from streameval.errors import Error, message_of
from streameval.evaluation.conclusions import write_outputs
from streameval.evaluation.options import OptionError, Options
from streameval.evaluation.wording import with_flags
from streameval.output.compose import to_document
from streameval.output.results import Results
from streameval.output.text import note_lines, to_text


class CommandError(click.ClickException):
    """An error that ends the command with a short message and status 2. Status 1 is for a failed check."""

    exit_code = 2


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """Turn the library's errors into click's, in terms of the command's flags."""
    try:
        yield
    except OptionError as error:
        raise click.UsageError(with_flags(message_of(error))) from error
    except (Error, ImportError) as error:
        raise CommandError(with_flags(message_of(error))) from error
    except MemoryError as error:
        advice = "Drop --exact or --query, or use fewer slices and windows."
        raise CommandError(f"Out of memory.\n{advice}") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{error.filename!r}: {error.strerror}." if error.filename else str(error)
        raise CommandError(message) from error


def finish(results: Results, options: Options) -> None:
    """Write the files that were asked for, print the results, and exit with 1 if a check failed."""
    results.wording = with_flags
    try:
        write_outputs(results, options)
    except (Error, OSError):
        _print_results(results, options)  # A file that cannot be written does not cost the result.
        raise
    _print_results(results, options)
    for check in results.checks:
        click.echo(check.line(with_flags), err=True)
    if not results.passed:
        sys.exit(1)
    if results.findings_error is not None and results.findings_requested:
        raise CommandError(with_flags(results.findings_error))


def _print_results(results: Results, options: Options) -> None:
    if options.json:
        text, notes = results.to_json(), [f"Note: {note}" for note in results.notes]
    else:
        document = to_document(results, for_page=False)
        text, notes = to_text(document), note_lines(document, with_flags)
    click.echo(text)
    for note in notes:
        click.echo(note, err=True)


@contextmanager
def progress_bar(total_bytes: int | None) -> Iterator[Callable[[int, int], None]]:
    """Show a bar if standard error is a terminal. Yield a function that takes each step's bytes and rows."""
    with click.progressbar(
        count() if total_bytes is None else None,
        total_bytes,
        label="Reading",
        hidden=not sys.stderr.isatty(),
        item_show_func=lambda rows: rows and f"{rows:,} rows",
        file=sys.stderr,
    ) as bar:
        yield lambda size, rows: bar.update(max(size, 1), (bar.current_item or 0) + rows)
