"""The worst rows of a slice and a span of time: as JSON for programs, and as a page for people."""

from collections.abc import Mapping

from streameval.inputs import settings
from streameval.monitoring.service.dashboard import parse_slice, seconds_or_text
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.worst_rows import LabelledRows, row_table, worst_rows
from streameval.output.document import Document, Statement, Table
from streameval.output.html import to_html

_MAX_ROWS = 10_000


def read_rows(store: Store, parameters: Mapping[str, str]) -> LabelledRows:
    """Return the rows that a URL's parameters ask for."""
    by = parse_slice(store.current_layout(), parameters, ["from", "to", "worst", "model_version"])
    worst = parameters.get("worst") or "20"
    if not (worst.isdecimal() and len(worst) < 10 and 1 <= int(worst) <= _MAX_ROWS):
        raise settings.setting_error("worst", worst, f"a whole number from 1 to {_MAX_ROWS:,}")
    start, end = (seconds_or_text(parameters.get(name, "")) for name in ("from", "to"))
    with store.reading(parameters.get("model_version") or None) as history:
        return worst_rows(history, start, end, by, int(worst))


def rows_page(store: Store, parameters: Mapping[str, str]) -> str:
    """Return the HTML of the rows that a URL's parameters ask for."""
    rows = read_rows(store, parameters)
    header, *lines = row_table(rows)
    explanation = "The loss is the log loss. It is greatest where the model was sure, and wrong."
    document = Document(
        "The worst rows",
        scope=[f"{name.removeprefix('by.')}: {value}." for name, value in parameters.items() if value],
        statements=[] if rows else [Statement("There are no labelled rows here yet.")],
        caveats=rows.notes,
        tables=[Table("Labelled rows, with the worst first", header, lines, explanation)] if rows else [],
    )
    return to_html(document, for_clients, tab=f"{document.title}: {store.database.title}")
