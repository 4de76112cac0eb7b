"""JSON Lines, Parquet, folders, and damage to any of them."""

import gzip
import io
import json
import os
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streameval as se
from streameval import files
from streameval.files import arrow_columns
from tests.checks import assert_close, report_of

ROWS = pd.DataFrame(
    {
        "y": [False, True, False, True] * 5,
        "p": np.float32([0.125, 0.5, 0.75, 0.875] * 5),
        "c": pd.Categorical(["a", "b", None, "a", "a"] * 4),
        "t": pd.date_range("2024-03-25", periods=20, freq="5h", tz="Europe/Berlin"),
        "other": [[1, 2]] * 20,
    }
)
MONITOR = se.Windowed(se.Sliced(se.BinaryEvaluator()), "1d", None)


def as_parquet(columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), row_group_size=7)
    return stream.getvalue()


def as_json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def in_each_format(rows):
    pl.from_pandas(rows).write_parquet(from_polars := io.BytesIO())
    json_lines = rows.to_json(orient="records", lines=True, date_format="iso").encode()
    return {
        "csv": rows.to_csv().encode(),
        "json lines": json_lines,
        "json lines, gzip": gzip.compress(json_lines, mtime=0),
        "csv, zstd": pa.compress(rows.to_csv(sep=";", decimal=",").encode("utf-16"), "zstd", asbytes=True),
        "parquet": as_parquet(rows),
        "parquet, polars": from_polars.getvalue(),
    }


FORMATS = in_each_format(ROWS)
SHORT_FILES = in_each_format(ROWS[:8])  # These still have two windows, two row groups and several blocks.


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_frames_result(read, name, monkeypatch):
    monkeypatch.setattr(arrow_columns, "VALUES_PER_BATCH", 12)
    expected = MONITOR.fresh()
    expected.update(ROWS.y, ROWS.p, by={"C": ROWS.c}, time=ROWS.t)
    found = read(FORMATS[name], MONITOR, by="C", time="t").history()
    assert len(found) == 5
    for ours, theirs in zip(found, expected.history(), strict=True):
        assert (ours[:2], list(ours[2])) == (theirs[:2], list(theirs[2]))
        assert_close(ours[2].to_dict(), theirs[2].to_dict())


def test_json_values_may_change_type_and_keys_may_be_absent(read):
    rows = [{"y": 0}, {"y": 0, "p": 0}, {"y": True, "p": 0.5}, {"p": "75%", "y": "no"}, {"y": None, "p": 1}]
    evaluator = read("\n" + as_json_lines(*rows).replace("\n", "\r\n\n"), se.BinaryEvaluator(missing="skip"))
    assert_close(evaluator.compute(), report_of([0, 1, 0], [0, 0.5, 0.75]) | {"skipped": 2})


def test_long_json_ids_are_not_rounded_together(read):
    data = as_json_lines(*({"q": 2**60 + q, "y": 1, "p": 0} for q in range(3)))
    assert read(data, se.RankingEvaluator(), query_id="q").compute()["queries"] == 3


@pytest.mark.parametrize(
    "write", [lambda rows: as_json_lines(*rows), lambda rows: as_parquet(pd.DataFrame(rows))]
)
def test_a_column_of_lists_is_a_score_per_class(read, write):
    rows = [{"y": "b", "p": [0.25, 0.75]}, {"y": "A", "p": [0.375, 0.625]}]
    template = se.MulticlassEvaluator(["a", "b"])
    assert read(write(rows), template).compute()["accuracy"] == 0.5
    with pytest.raises(se.InputError, match=r"(line|row) 3: "):
        read(write([*rows, {"y": "a", "p": [0.5, 7.0]}]), template)


def test_lists_of_columns_are_a_multilabel_model(read):
    evaluator = read(
        "a,b,pa,pb\nyes,0,.9,.2\nno,1,.8,.7\n",
        se.MultilabelEvaluator(2),
        y_true=["a", "b"],
        y_score=["pa", "pb"],
    )
    assert evaluator.compute()["hamming_loss"] == 0.25


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"y": 0, "p": 0.5}\n\n{"y": 1, "p": 7}', "line 3: column 'p' is 7.0, which is not a probability"),
        ('{"y": 0, "p": 0.5}\n{"y": 1}', "line 2: column 'p' is null, which is a missing value"),
        ('{"y": 0, "p": 0.5}\n{"y": 1, "p": 0.', "line 2: .* is not a JSON object"),
        ('[{"y": 0, "p": 0.5}, {"y": 1}]', "record 2: column 'p' is null"),
        ('{"y": 0, "p": 0.5, "p": 0.7}', "line 1: the key 'p' has two values"),
        ('{"y": {"a": 1}, "p": 0.5}', "line 1: column 'y' holds lists or objects"),
        ('{"y": 0, "q": 0.5}', "has no column 'p'. It has 'y' and 'q'"),
        (
            as_parquet({"y": [0] * 9, "p": [0.5] * 8 + [None]}),
            "row 9: column 'p' is null, which is a missing",
        ),
        (as_parquet({"y": [{"a": 1}], "p": [0.5]}), "row 1: column 'y' is .*, which is not a single value"),
        (as_parquet({"y": [0, 1], "p": [[0.5, 0.5], [1.0]]}), "row 2: column 'p' is .*earlier lists have 2"),
        (FORMATS["parquet"][:-9], "is a damaged Parquet file"),
    ],
    ids=range(11),
)
def test_a_fault_is_named_with_its_place(read, data, message):
    with pytest.raises(se.InputError, match=rf"rows\.txt',? {message}"):
        read(data)


@pytest.mark.parametrize(
    ("data", "message"), [("\n", "is empty"), ('INFO\n{"y": 0, "p": 0}', "line 1: 'INFO'")]
)
def test_a_file_named_as_json_lines_gets_that_formats_errors(read, data, message):
    with pytest.raises(se.InputError, match=message):
        read(data, name="rows.jsonl")


def test_a_folder_is_its_parts_and_their_folders_are_columns(tmp_path):
    ROWS[["y", "p", "c"]].astype({"c": object}).to_parquet(tmp_path / "out", partition_cols=["c"])
    for name, data in {
        "_SUCCESS": "x",
        ".part.crc": "x",
        "c=b/empty.csv": "",
        "c=b/more.csv": "p,y\n1,1",
    }.items():
        (tmp_path / "out" / name).write_text(data)
    result = files.evaluate(tmp_path / "out", se.Sliced(se.LogLoss()), "y", "p", by="c").compute()
    assert {value: report["count"] for (_, value), report in result.items()} == {"a": 12, "b": 5, None: 4}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a.csv", "."], "given twice"),
        ("b.csv", "does not exist"),
        ("none", "holds no rows"),
        ([], "paths is"),
        (ROWS.y, "paths is"),
    ],
)
def test_wrong_paths_are_refused(tmp_path, monkeypatch, paths, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("label,score\n")
    (tmp_path / "none").mkdir()
    with pytest.raises(se.InputError, match=message):
        files.evaluate(paths, se.LogLoss())


NOISE = [
    *(bytes([byte]) for byte in b'01,;\t\n\r"\xff\0 %{}[]:-/.eT'),
    b"null",
    b"1e999",
    b"\xef\xbb\xbf",
    b"9" * 30,
]


@pytest.mark.parametrize("name", FORMATS)
def test_seeded_damage_gives_a_result_or_a_clear_error(read, name):
    outcomes = set()
    for seed in range(int(os.environ.get("FUZZ_ROUNDS", "60"))):
        chance, data = random.Random(seed), bytearray(SHORT_FILES[name])
        for _ in range(chance.randrange(4)):
            at, noise = chance.randrange(len(data)), chance.choice(NOISE)
            data[at : at + chance.choice([0, len(noise), len(noise), 9])] = noise
        try:
            outcomes.add(isinstance(read(bytes(data), MONITOR, by="c", time="t"), se.Windowed))
        except se.InputError as error:
            is_clear = "rows.txt" in str(error) and 2 <= len(str(error).splitlines()) <= 3
            outcomes.add("refused" if is_clear else f"{seed}: {error}")
    assert outcomes == {True, "refused"}


class SquaredError(se.Accumulator):
    def __init__(self, classes):
        super().__init__(classes=classes)
        self.total = 0.0

    def update(self, y_true, y_score):
        self.total += float(((np.asarray(y_true) - y_score) ** 2).sum())

    def _merge(self, other):
        self.total += other.total

    def compute(self):
        return self.total


@pytest.mark.parametrize("data", ["y,p\n2.5,2\n3,1\n-1e1,-10\n", "y;p\n2,5;2\n3;1\n-10;-10\n"])
def test_a_users_accumulator_gets_numbers_whatever_its_settings_are_called(read, data):
    assert read(data, SquaredError(np.array([1, 2]))).compute() == 4.25
