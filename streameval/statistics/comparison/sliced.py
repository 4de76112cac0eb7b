"""Comparisons in many groups of rows, such as slices or windows.

Some of many groups would look significant by chance alone, so their verdicts follow q-values, which are
p-values adjusted by Benjamini and Hochberg's rule.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval._extras import needs_extra
from streameval._formatting import (
    Cell,
    format_number,
    html_paragraphs,
    html_table,
    interval_title,
    strict_json,
    text_table,
)
from streameval._text import join_with_and, printable
from streameval.formulas.significance import benjamini_hochberg
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import size_key
from streameval.report import Report, notes_with_mentions
from streameval.slicing.slice_names import slice_names
from streameval.slicing.sliced_report import SlicedReport, sliced_report
from streameval.statistics.comparison.differences import (
    Comparison,
    Difference,
    comparison_notes,
    difference_cells,
    difference_records,
    differences_of,
    json_ready_comparison,
    opening_sentences,
    p_value_text,
    value_headers,
    verdict_sentences,
    with_verdict,
)

if TYPE_CHECKING:
    import pandas as pd

Q_VALUE_NOTE = "q is p, adjusted for looking at all of these (Benjamini-Hochberg). The verdict follows q."


class SlicedComparison(SlicedReport):
    """A mapping from each slice to its `Comparison`. In its tables, verdicts follow the slices' q-values."""

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row for each slice (`column` and `slice`), key and challenger."""
        with needs_extra("pandas"):
            import pandas as pd

        # Each value is wrapped in a tuple at first, so that pandas does not convert them to one type.
        groups = zip(self, _adjusted_records(list(self.values())), strict=True)
        frame = pd.DataFrame(
            {"column": column, "slice": (value,)} | record
            for (column, value), records in groups
            for record in records
        )
        if self:
            frame["slice"] = pd.Series([value for (value,) in frame["slice"]], dtype=object)
        return frame

    def to_json(self) -> str:
        """Return the result as strict JSON, as `streameval compare --json` prints it."""
        groups = zip(self, json_ready_groups(list(self.values())), strict=True)
        slices = [{"column": column, "value": value} | group for (column, value), group in groups]
        return strict_json(json_ready_comparison(self.overall) | {"slices": slices})

    def _sections(self) -> tuple[list[str], Sequence[Sequence[Cell]], list[str]]:
        """Return the opening sentences, the table and the notes."""
        groups = list(zip(slice_names(self), self.values(), strict=True))
        opening = opening_sentences(self.overall) + worse_group_sentences(self.overall, "slice", groups, None)
        notes = comparison_notes(self.overall)
        notes += summarize_group_notes("slice", groups, notes)
        return opening, group_table("slice", groups, None), [*notes, Q_VALUE_NOTE]

    def __str__(self) -> str:
        opening, table, notes = self._sections()
        return "\n".join([*opening, "", text_table(table), *(f"Note: {note}" for note in notes)])

    def _repr_html_(self) -> str:
        opening, table, notes = self._sections()
        return html_paragraphs(opening) + html_table(table) + html_paragraphs(notes)


@sliced_report.register
def _sliced_comparison(overall: Comparison, slices: Mapping[SliceKey, Comparison]) -> SlicedReport:
    return SlicedComparison(slices, overall)


class _AdjustedDifference(NamedTuple):
    """One group's difference, with the verdict that its q-value gives."""

    difference: Difference
    q_value: float


def _adjusted_differences(groups: Sequence[Comparison], key: str | None) -> list[list[_AdjustedDifference]]:
    """Return one key's differences by group and challenger. Each challenger is adjusted over the groups."""
    differences = [differences_of(group, key) for group in groups]
    p_values = np.array([[difference.p_value for difference in row] for row in differences])
    q_values = np.transpose([*map(benjamini_hochberg, p_values.T)]).tolist()
    return [
        [
            _AdjustedDifference(with_verdict(difference, q_value < 1 - difference.level), q_value)
            for difference, q_value in zip(row, q_row, strict=True)
        ]
        for row, q_row in zip(differences, q_values, strict=True)
    ]


def _adjusted_records(groups: Sequence[Comparison]) -> list[list[dict[str, Any]]]:
    """Return each group's `difference_records`, with their q-values and the verdicts that those give."""
    if not groups:
        return []
    records = [*map(difference_records, groups)]
    keys = dict.fromkeys(record["key"] for record in records[0])
    adjusted_by_key = [_adjusted_differences(groups, key) for key in keys]
    for index, group_records in enumerate(records):
        adjusted = (entry for by_group in adjusted_by_key for entry in by_group[index])
        for record, (difference, q_value) in zip(group_records, adjusted, strict=True):
            record.update(q_value=q_value, verdict=difference.verdict)
    return records


def json_ready_groups(groups: Sequence[Comparison]) -> list[dict[str, Any]]:
    """Return each group's `json_ready_comparison`, with q-values and the verdicts that those give."""
    return [
        json_ready_comparison(group) | {"differences": records}
        for group, records in zip(groups, _adjusted_records(groups), strict=True)
    ]


def group_table(title: str, groups: Sequence[tuple[str, Comparison]], key: str | None) -> list[list[Cell]]:
    """Return one key's table, with a header and a row for each named group and challenger."""
    if not groups:
        return [[title]]
    comparisons = [comparison for _, comparison in groups]
    adjusted = _adjusted_differences(comparisons, key)
    first = adjusted[0][0].difference
    size = size_key(comparisons[0][first.baseline])
    difference_headers = [f"{printable(str(first.key))} difference", interval_title(first.level), "p", "q"]
    table: list[list[Cell]] = [
        [title, size or "", *value_headers(comparisons[0]), *difference_headers, "verdict"]
    ]
    for (name, comparison), differences in zip(groups, adjusted, strict=True):
        for difference, q_value in differences:
            count = format_number(comparison[difference.baseline][size]) if size else ""
            cells = difference_cells(comparison, difference)
            table.append([name, count, *cells, p_value_text(q_value), difference.verdict])
    return table


def worse_group_sentences(
    overall: Comparison, kind: str, groups: Sequence[tuple[str, Comparison]], key: str | None
) -> list[str]:
    """Return a sentence for each challenger that is worse in some named group, though not on all the rows.

    `kind` is the word for a group, such as "slice".
    """
    if not verdict_sentences(overall, key) or not groups:
        return []
    adjusted = _adjusted_differences([comparison for _, comparison in groups], key)
    sentences = []
    for challenger, on_all_rows in enumerate(differences_of(overall, key)):
        names = [
            name
            for (name, _), differences in zip(groups, adjusted, strict=True)
            if differences[challenger].difference.verdict == "worse"
        ]
        if names and on_all_rows.verdict != "worse":
            model = printable(on_all_rows.model)
            sentences.append(f"But by {kind}, {model} is worse in {join_with_and(names, 5)}.")
    return sentences


def all_notes(result: Report | Comparison) -> list[str]:
    """Return the notes of a report, or those of a comparison and its models."""
    return comparison_notes(result) if isinstance(result, Comparison) else notes_with_mentions(result)


def summarize_group_notes(
    kind: str, groups: Sequence[tuple[str, Report | Comparison]], overall_notes: list[str], hint: str = ""
) -> list[str]:
    """Return a note that counts the groups with notes beyond `overall_notes`, and quotes the first.

    `kind` is the word for a group, such as "slice", and `hint` may say where to read all the notes.
    """
    first_notes = [
        (name, notes[0])
        for name, result in groups
        if (notes := [note for note in all_notes(result) if note not in overall_notes])
    ]
    if not first_notes:
        return []
    name, note = first_notes[0]
    return [
        f"There are notes on {len(first_notes):,} of the {len(groups):,} {kind}s{hint}. For {name}: " + note
    ]
