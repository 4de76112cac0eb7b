"""The options that commands share, and the parsing that click lacks."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from streameval.cli.requirements import Requirement
from streameval.errors import InputError
from streameval.files.reading import are_edges
from streameval.inputs import times

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


def taken(kind: type[T], given: dict[str, Any]) -> T:
    """From the options that are its fields, which leave `given`."""
    return kind(**{own.name: given.pop(own.name) for own in fields(kind) if own.name in given})  # type: ignore[arg-type]


def _in_a_folder(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {str(path.parent)!r} does not exist.")
    return path


def window(_context: click.Context, _option: click.Parameter, text: str | None) -> float | str | None:
    try:
        return None if text is None else times.length("window", text)
    except InputError:
        raise click.BadParameter(
            f"{text!r} is no length of time. Use ms, s, m, h, d, w, mo or y, as in 15m or 7d."
        ) from None


def duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else times.duration("duration", text, may_be_zero=True)
    except InputError:
        raise click.BadParameter(f"{text!r} is no length of time. Use s, m, h, d or w, as in 3d.") from None


def zone(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    try:
        return times.zone_name(text)
    except InputError:
        raise click.BadParameter(
            f"{text!r} is no time zone. Name one as in Europe/Berlin or +0530."
        ) from None


def _span(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        if text is None or ".." not in text:
            return text and times.length("reference", text) and text
        start, end = map(str.strip, text.split(".."))
        times.TimeReader(None, "UTC").read([start, end])
    except ValueError:
        advice = "Give a length, such as 7d, or two dates, such as 2026-03-01..2026-03-08."
        raise click.BadParameter(f"{text!r} is no span of time. {advice}") from None
    return start, end


def thresholds(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else [*map(float, text.split(","))] if "," in text else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or numbers parted by commas.") from None


def ranges(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        try:
            edges = [*map(float, listed.split(","))]
        except ValueError:
            edges = []
        if not (name and are_edges(edges)):
            raise click.BadParameter(f"{text!r} needs a column and rising numbers, as in amount=10,100,1000.")
        if found.setdefault(name, edges) is not edges:
            raise click.BadParameter(f"{name!r} has ranges twice.")
    return found


cutoffs = click.option(
    "-k",
    "cutoffs",
    metavar="K",
    type=click.IntRange(1),
    multiple=True,
    help="A ranking cut-off. Repeat it for more.",
)
save = click.option(
    "--save",
    metavar="STATE",
    type=_OUTPUT,
    callback=_in_a_folder,
    help="Also save the state, to merge or load later.",
)
allow_duplicates = click.option(
    "--allow-duplicates", is_flag=True, help="Count files that seem to be copies of one another."
)
key = click.option(
    "--key",
    metavar="KEY",
    help="The metric to test for findings, or to compare models on first. [default: the main one]",
)
require = click.option(
    "--require",
    "requirements",
    metavar="TEST",
    multiple=True,
    callback=lambda _context, _option, texts: [*map(Requirement.parse, texts)],
    help='Exit with 1 unless this holds, as in "roc_auc>=0.9" or "delta_roc_auc>0". Repeat it for more.',
)
_html = click.option(
    "--html", metavar="OUT", type=_OUTPUT, callback=_in_a_folder, help="Also write a report, with figures."
)
_title = click.option("--title", metavar="TEXT", help="The heading of that report.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print metrics, bounds and notes as JSON.")


def results(command: F) -> F:
    return as_json(_html(_title(require(command))))


reference = partial(
    click.option,
    "--reference",
    metavar="SPAN",
    callback=_span,
    help="Find what got worse since the first 7d, say, or since 2026-03-01..2026-03-08 (end excluded).",
)


def findings(command: F) -> F:
    fail = click.option("--fail-on-findings", is_flag=True, help="Exit with 1 if there is a finding.")
    return key(reference()(fail(command)))
