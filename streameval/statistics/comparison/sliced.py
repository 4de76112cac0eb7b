"""Comparisons in many slices or windows, where some would look clear by chance alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streameval._extras import needs_extra
from streameval._text import in_words, printable
from streameval.formulas.intervals import benjamini_hochberg
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import size_key
from streameval.report import (
    Report,
    aligned,
    html_paragraphs,
    html_table,
    interval_title,
    number,
    sentences,
    strict_json,
)
from streameval.slicing.slice_names import slice_names
from streameval.slicing.sliced_report import SlicedReport, sliced_report
from streameval.statistics.comparison.differences import (
    Comparison,
    Difference,
    as_plain,
    difference_cells,
    differences_of,
    judged,
    notes_of,
    opening_of,
    p_text,
    records,
    verdicts_of,
)

ADJUSTED = "q is p, adjusted for looking at all of these (Benjamini-Hochberg). The verdict follows q."


class SlicedComparison(SlicedReport):
    """Each slice's `Comparison`. In its tables, verdicts follow a `q_value` that allows for them all."""

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each slice (`column` and `slice`), key and challenger."""
        with needs_extra("pandas"):
            import pandas as pd

        pairs = zip(self, adjusted_records(list(self.values())), strict=True)
        frame = pd.DataFrame(
            [{"column": key[0], "slice": (key[1],)} | own for key, found in pairs for own in found]
        )
        return (
            frame.assign(slice=pd.Series([own for (own,) in frame["slice"]], dtype=object)) if self else frame
        )

    def to_json(self) -> str:
        """Strict JSON, as `streameval compare --json` prints it."""
        return strict_json(as_plain(self.overall) | {"slices": plain_slices(self)})

    def _parts(self) -> tuple[list[str], list[list[str]], list[str]]:
        """The verdicts, the table and the notes."""
        named, notes = list(zip(slice_names(self), self.values(), strict=True)), notes_of(self.overall)
        verdicts = opening_of(self.overall) + exceptions(self.overall, "slice", named, None)
        return (
            verdicts,
            part_cells("slice", named, None),
            [*notes, *notes_on_parts("slice", named, notes), ADJUSTED],
        )

    def __str__(self) -> str:
        verdicts, rows, notes = self._parts()
        return "\n".join([*verdicts, "", aligned(rows), *(f"Note: {note}" for note in notes)])

    def _repr_html_(self) -> str:
        verdicts, rows, notes = self._parts()
        return html_paragraphs(verdicts) + html_table(rows) + html_paragraphs(notes)


def all_notes(result: Report | Comparison) -> list[str]:
    return notes_of(result) if isinstance(result, Comparison) else sentences(result)


def notes_on_parts(
    kind: str, named: Sequence[tuple[str, Any]], said: list[str], where: str = ""
) -> list[str]:
    """How many parts have a note that was not said of all rows, and the first one's."""
    noted = [
        (name, notes)
        for name, own in named
        if (notes := [note for note in all_notes(own) if note not in said])
    ]
    opening = f"There are notes on {len(noted):,} of the {len(named):,} {kind}s{where}"
    return [opening + f". For {name}: " + notes[0] for name, notes in noted[:1]]


def exceptions(
    overall: Comparison, kind: str, named: Sequence[tuple[str, Comparison]], key: str | None
) -> list[str]:
    """A sentence for each challenger that is clearly worse in some part, though not on the whole."""
    found = adjusted([own for _, own in named], key) if verdicts_of(overall, key) else []
    lines = []
    for at, whole in enumerate(differences_of(overall, key) if found else ()):
        names = [name for (name, _), own in zip(named, found, strict=True) if own[at][0].verdict == "worse"]
        if names and whole.verdict != "worse":
            lines.append(f"But by {kind}, {printable(whole.model)} is worse in {in_words(names, 5)}.")
    return lines


@sliced_report.register
def _sliced_comparison(overall: Comparison, slices: Mapping[SliceKey, Comparison]) -> SlicedReport:
    return SlicedComparison(slices, overall)


def adjusted(parts: Sequence[Comparison], key: str | None) -> list[list[tuple[Difference, float]]]:
    """For each part, each challenger's difference with its q-value, and the verdict of that."""
    found = [differences_of(own, key) for own in parts]
    p_values = np.array([[own.p_value for own in row] for row in found]).reshape(
        len(found), -1 if found else 0
    )
    q_values = np.transpose([*map(benjamini_hochberg, p_values.T)]).tolist()
    return [
        [(judged(own, q < 1 - own.level), q) for own, q in zip(*pair, strict=True)]
        for pair in zip(found, q_values, strict=True)
    ]


def adjusted_records(parts: Sequence[Comparison]) -> list[list[dict[str, Any]]]:
    found = [*map(records, parts)]
    by_key = {
        key: adjusted(parts, key) for key in dict.fromkeys(own["key"] for row in found[:1] for own in row)
    }
    for at, row in enumerate(found):
        pairs = (pair for own in by_key.values() for pair in own[at])
        for record, (difference, q_value) in zip(row, pairs, strict=True):
            record.update(q_value=q_value, verdict=difference.verdict)
    return found


def plain_parts(parts: Sequence[Comparison]) -> list[dict[str, Any]]:
    return [
        as_plain(own) | {"differences": found}
        for own, found in zip(parts, adjusted_records(parts), strict=True)
    ]


def plain_slices(slices: dict[Any, Any]) -> list[dict[str, Any]]:
    pairs = zip(slices, plain_parts(list(slices.values())), strict=True)
    return [{"column": column, "value": value} | own for (column, value), own in pairs]


def part_cells(title: str, named: Sequence[tuple[str, Comparison]], key: str | None) -> list[list[str]]:
    """A header, and a row for each part and challenger."""
    if not named:
        return [[title]]
    first, found = named[0][1], adjusted([own for _, own in named], key)
    example, several = found[0][0][0], len(first) > 2
    size = size_key(first[example.baseline])
    models = ["model", printable(example.baseline), "value"] if several else [*map(printable, first)]
    header = [
        title,
        size or "",
        *models,
        f"{printable(str(example.key))} difference",
        interval_title(example.level),
        "p",
        "q",
        "verdict",
    ]
    return [header] + [
        [
            name,
            number(part[own.baseline][size]) if size else "",
            *[printable(own.model)] * several,
            *difference_cells(part, own),
            p_text(q),
            own.verdict,
        ]
        for (name, part), pairs in zip(named, found, strict=True)
        for own, q in pairs
    ]
