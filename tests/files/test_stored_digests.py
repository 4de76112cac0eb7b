"""A monitor knows a file by digests of its parsed rows. If they changed, old files would count again.

The expected values are those that version 0.2.0 stored. Do not compute them anew.
"""

import bz2
import gzip
import hashlib
import json
import lzma
import sqlite3
from contextlib import closing
from itertools import combinations

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import streameval as se
from streameval.cli.commands import streameval

# In Windows-1252, the last two cities hold a pair or a triple of bytes that is also valid UTF-8.
CITIES = "Zürich", "007", "7.0", "true", "", "„Groß“", "«\xa0Orsé\xa0»"
ROWS = [
    {
        "id": f"é{row}",
        "y": "Spam" if row % 3 else "ham",
        "p": (row * 37 % 100) / 100,
        "w": 1 + row % 4 / 4,
        "city": CITIES[row % 7],
        "ts": f"2025-01-{13 + row % 9}T{row % 24:02}:30:00Z",
    }
    for row in range(100)
]
HEADER, *LINES = (",".join(map(str, fields)) + "\n" for fields in [ROWS[0], *map(dict.values, ROWS)])
TEXT = HEADER + "".join(LINES)
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


FORMS = {
    "UTF-8": TEXT.encode(),
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "Windows-1252": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "two encodings, joined": (HEADER + "".join(LINES[:50])).encode("cp1252")
    + (HEADER + "".join(LINES[50:])).encode("utf-8-sig"),
    **{name: TEXT.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")},
    "a title and semicolons": ("Scores\n\n" + TEXT.replace(",", ";")).encode(),
    "gzip": gzip.compress(TEXT.encode("cp1252"), mtime=0) + bytes(9),
    "bzip2": bz2.compress(TEXT[:99].encode()) + bz2.compress(TEXT[99:].encode()),
    "xz": lzma.compress(TEXT.encode("utf-16")),
    "zstd": pa.compress(TEXT.encode(), "zstd", asbytes=True),
    "JSON Lines": JSON_LINES.encode(),
    "JSON Lines in Windows-1252": JSON_LINES.encode("cp1252"),
    "JSON": json.dumps(ROWS).encode(),
    "Parquet": as_parquet(ROWS),
}
WAYS = {"whole rows": [], "by id": ["--id", "id"]}
STORED_ROWS = {"whole rows": "0456acd916cd7e83", "by id": "e19bd0c9cb98b792"}
STORED_FILES = {"whole rows": "e821ec835b28482e", "by id": "61554928d9edb74e"}


def ingest(folder, data, way):
    """Return short digests of what a new monitor stores about a file's rows, and about its bytes."""
    (folder / "rows").write_bytes(data)
    template = se.BinaryEvaluator(pos_label="spam")
    se.Monitor.create(folder / "m.db", template, by=["city"], step="1d", ttl="1d").close()
    flags = "--label y --score p --weight w --time ts --complete --no-settle"
    words = ["monitor", "ingest", str(folder / "m.db"), str(folder / "rows"), *flags.split(), *WAYS[way]]
    result = CliRunner().invoke(streameval, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    with closing(sqlite3.connect(folder / "m.db")) as database:
        rows = sorted(
            database.execute("SELECT first_row_digest, opening_digest, row_count, digest FROM sources")
        )
        files = sorted(database.execute("SELECT digest FROM finished_files"))
    # Each reading of a file has a second digest, which the last release did not store.
    return short_digest(rows), [short_digest(list(some)) for some in combinations(files, len(rows))]


def short_digest(rows):
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", FORMS)
def test_rows_have_the_digests_that_the_last_release_stored(tmp_path, form, way):
    assert ingest(tmp_path, FORMS[form], way)[0] == STORED_ROWS[way]


@pytest.mark.parametrize("way", WAYS)
def test_a_finished_file_has_the_digest_that_the_last_release_stored(tmp_path, way):
    assert STORED_FILES[way] in ingest(tmp_path, FORMS["UTF-8"], way)[1]
