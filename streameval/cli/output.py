"""Results go to stdout, and progress and notes to stderr."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streameval._text import in_words
from streameval.cli.refusals import refusals, with_flags
from streameval.cli.requirements import Requirement, Verdict, check_all
from streameval.monitoring.report import MonitorView
from streameval.report import strict_json
from streameval.saving.replacing import replacing
from streameval.views.comparison import ComparisonView
from streameval.views.drift import DriftView
from streameval.views.view import View

if TYPE_CHECKING:
    from streameval.pages.page import Page


@dataclass(frozen=True)
class Output:
    as_json: bool
    requirements: Sequence[Requirement]
    html: Path | None = None
    title: str | None = None
    save: Path | None = None

    def check(self, empty: Callable[[], Any], inputs: Sequence[Path], *, may_save_over: bool = False) -> None:
        """Refuse now what would fail after an hour of reading. `empty` gives the result of no rows."""
        for flag, path in (("--save", None if may_save_over else self.save), ("--html", self.html)):
            if (
                path is not None
                and path.exists()
                and any(own.exists() and path.samefile(own) for own in inputs)
            ):
                raise click.BadParameter("it would overwrite an input file.", param_hint=flag)
        if self.html is not None:
            if self.save is not None and self.html.resolve() == self.save.resolve():
                raise click.BadParameter("it would overwrite the state.", param_hint="--html")
            with refusals():
                import streameval.pages  # noqa: F401
        elif self.title is not None:
            raise click.UsageError("--title needs --html.")
        for requirement in self.requirements:
            requirement.require_key_in(empty())

    def finish(
        self, view: View, inputs: Sequence[Path], gates: Sequence[tuple[bool, str]] = (), **for_page: Any
    ) -> None:
        """`gates` are checks beside the requirements."""
        verdicts = check_all(self.requirements, view.results)
        try:
            with refusals():
                if self.save is not None:
                    view.results.accumulator.save(self.save)
                if self.html is not None:
                    self._write(self.html, _page_of(view, names_of(inputs), **for_page), verdicts, inputs)
        except click.ClickException:
            self._print(view)  # A file that cannot be written does not cost the result.
            raise
        self._print(view)
        for verdict in (*verdicts, *gates):
            click.echo(_told(*verdict), err=True)
        if not all(holds for holds, _ in (*verdicts, *gates)):
            sys.exit(1)

    def _write(self, path: Path, page: "Page", verdicts: list[Verdict], inputs: Sequence[Path]) -> None:
        from streameval.pages.page import Statement, rendered

        checks = [Statement(_told(*own), "good" if own[0] else "bad") for own in verdicts]
        tab = self.title or f"{page.title}: {names_of(inputs)}"
        page = replace(page, title=self.title or page.title, statements=[*page.statements, *checks])
        with replacing(path) as file:
            file.write(rendered("page.html", with_flags, page=page, tab=tab).encode())

    def _print(self, view: View) -> None:
        click.echo(strict_json(view.plain(), with_flags) if self.as_json else view.text())
        for note in view.overall_notes() if self.as_json else view.notes():
            click.echo(f"Note: {with_flags(note)}", err=True)


def _page_of(view: Any, sources: str, **more: Any) -> "Page":
    from streameval.pages import comparison, drift, evaluation, monitor

    makers: dict[type, Callable[..., Page]] = {
        ComparisonView: comparison.comparison_page,
        DriftView: drift.drift_page,
        MonitorView: monitor.monitor_page,
    }
    return makers.get(type(view), evaluation.evaluation_page)(view, sources, **more)


def _told(holds: bool, sentence: str) -> str:
    return f"{'Passed' if holds else 'Failed'}: {sentence}"


def names_of(inputs: Sequence[Path]) -> str:
    return in_words([own.name if str(own) != "-" else "standard input" for own in inputs], 5)


@contextmanager
def progress(total_bytes: int | None) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. It is told the bytes and the rows of each step."""
    with click.progressbar(
        count() if total_bytes is None else None,
        total_bytes,
        label="Reading",
        hidden=not sys.stderr.isatty(),
        item_show_func=lambda rows: rows and f"{rows:,} rows",
        file=sys.stderr,
    ) as bar:
        yield lambda size, rows: bar.update(max(size, 1), (bar.current_item or 0) + rows)
