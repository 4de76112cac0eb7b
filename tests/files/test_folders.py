"""Folders whose files are not simply the rows: copies, table formats and unfinished jobs."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import streameval as se
from streameval import files
from streameval.files import source, tables

FOUR_ROWS = "label,score\n0,0.1\n1,0.8\n0,0.3\n1,0.6\n"


def scored(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"label": random.integers(2, size=rows), "score": random.random(rows).round(4)})


@pytest.fixture
def count(tmp_path):
    """Writes some files, and counts the rows of their folder or of a pattern within it."""

    def count(contents, pattern=None, template=None, **options):
        for name, content in contents.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pd.DataFrame):
                content.to_parquet(path) if path.suffix == ".parquet" else content.to_csv(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        paths = sorted(tmp_path.glob(pattern)) if pattern else tmp_path
        return files.evaluate(paths, template or se.BinaryEvaluator(), **options).compute()["count"]

    return count


COPIES = {
    "packed": ({"a.csv": FOUR_ROWS, "a.csv.gz": gzip.compress(FOUR_ROWS.encode())}, 8),
    "renamed": ({"a.csv": FOUR_ROWS, "b.csv": FOUR_ROWS}, 8),
    "an older backup": ({"a.csv": FOUR_ROWS + "1,0.5\n", "a.csv.bak": FOUR_ROWS}, 9),
    "an editor's backup": ({"a.csv": FOUR_ROWS, "a.csv~": FOUR_ROWS.replace("0.1", "0.2")}, 8),
    "one row, downloaded twice": ({"a (1).csv": "label,score\n1,1", "a.csv": "label,score\n1,1"}, 2),
    "converted": ({"a.csv": scored(500), "export/b.parquet": scored(500)}, 1000),
    "a later export": ({"monday.csv": scored(500)[:100], "tuesday.csv": scored(500)}, 600),
}


@pytest.mark.parametrize("pattern", [None, "**/*.*"], ids=["folder", "glob"])
@pytest.mark.parametrize(("contents", "rows"), COPIES.values(), ids=COPIES)
def test_copies_are_refused_by_name_unless_they_are_allowed(count, contents, rows, pattern):
    with pytest.raises(se.InputError, match=r"count twice.*\n.*allow_duplicates=True") as refusal:
        count(contents, pattern)
    assert all(f"{name}'" in str(refusal.value) for name in contents)
    assert count({}, pattern, allow_duplicates=True) == rows


def test_a_copy_is_found_however_it_is_cut_into_pieces_and_whatever_it_begins_with(count, monkeypatch):
    monkeypatch.setattr(source, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(tables, "HEAD_BYTES", 1000)
    rows = pd.concat([pd.DataFrame({"label": [0] * 3000, "score": 0.0}), scored(100)])
    with pytest.raises(se.InputError, match="begin with the same rows"):
        count({"a.csv": rows, "b.parquet": rows})


def test_a_copy_of_predicted_labels_is_refused(count):
    rows = scored(300).assign(guess=lambda rows: rows.score > 0.5)
    with pytest.raises(se.InputError, match="have the same rows"):
        count({"a.csv": rows, "b.csv": rows}, template=se.ConfusionMatrix(), y_pred="guess")


OTHER_ROWS = {
    "tiny parts that match": ({f"part-{n}.csv": "label,score\n0,0.25\n1,0.75\n" for n in range(3)}, 6),
    "a constant score": ({f"log.{n}.csv": "label,score\n" + "0,0\n" * 200 for n in range(2)}, 400),
    "the same start": ({f"{n}.csv": "label,score\n" + "0,0\n" * 200 + f"1,0.{n}" for n in range(2)}, 402),
    "a rotated log": ({"a.csv": scored(9), "a.csv.1": scored(9, 1), "a.csv.gz": scored(9, 2)}, 27),
    "two downloads": ({"a.csv": scored(9), "a (1).csv": scored(9, 1)}, 18),
    "two partitions": ({"day=1/0.csv": FOUR_ROWS, "day=2/0.csv": FOUR_ROWS}, 8),
    "a backup alone": ({"a.csv.bak": scored(9), "b.csv": scored(9, 1)}, 18),
    "headers alone": ({"a.csv": "label,score\n", "a.tsv": "label\tscore\n"}, 0),
}


@pytest.mark.parametrize(("contents", "rows"), OTHER_ROWS.values(), ids=OTHER_ROWS)
def test_files_that_only_resemble_each_other_all_count(count, contents, rows):
    assert count(contents) == rows


def test_folds_that_a_model_gets_right_may_have_the_same_labels(count):
    fold = "label,guess\n" + "".join(f"{label},{label}\n" * 20 for label in range(10))
    assert count({"1.csv": fold, "2.csv": fold}, template=se.ConfusionMatrix(), y_pred="guess") == 400


PARTS = {"t/data/day=1/0.parquet": scored(5), "t/data/day=1/1.parquet": scored(5, 1)}
MARKS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-4c1d.metadata.json",
    "Paimon": "snapshot/snapshot-1",
}


@pytest.mark.parametrize("pattern", [None, "t", "t/data", "t/data/day=1", "t/data/*/*.parquet"])
@pytest.mark.parametrize("kind", MARKS)
def test_a_table_that_keeps_deleted_rows_is_refused_however_it_is_named(count, kind, pattern):
    if (kind, pattern) == ("Delta", "t"):  # A whole Delta table is opened, and this one's log is no good.
        pytest.importorskip("deltalake")
    with pytest.raises(se.InputError, match=f"t' is an? {kind} table"):
        count(PARTS | {f"t/{MARKS[kind]}": "{}"}, pattern)


def test_one_file_of_a_table_and_what_lies_beside_it_are_read(count):
    beside = {"t/export/a.csv": scored(7), "u/data/0.parquet": scored(3), "u/metadata/about.json": "{}"}
    assert count(PARTS | beside | {f"t/{MARKS['Delta']}": "{}"}, "t/data/day=1/0.parquet") == 5
    assert (count({}, "t/export"), count({}, "u/data")) == (7, 3)


@pytest.mark.parametrize("pattern", [None, "t/data", "t/data/day=1", "t/data/*/*.parquet"])
@pytest.mark.parametrize("leftover", ["_temporary", ".spark-staging-4c1d"])
def test_the_output_of_an_unfinished_job_is_refused(count, tmp_path, leftover, pattern):
    assert count(PARTS | {"t/data/_SUCCESS": ""}, pattern) == 10
    (tmp_path / "t/data" / leftover / "0").mkdir(parents=True)
    with pytest.raises(se.InputError, match=f"still holds '{leftover}"):
        count({}, pattern)


def test_a_glob_does_not_get_round_the_log_of_a_stream(count):
    log = "v1\n" + json.dumps({"path": "file:///t/data/day=1/0.parquet"})
    assert count(PARTS | {"t/data/_spark_metadata/0": log}, "t/data") == 5
    with pytest.raises(se.InputError, match=r"does not list '1\.parquet'"):
        count({}, "t/data/*/*.parquet")


def test_rows_under_a_markers_name_are_not_left_out_in_silence(count):
    assert count({"a.csv": scored(5), "_SUCCESS": "x", "_manifest.json": "{}", "_empty.csv": ""}) == 5
    with pytest.raises(se.InputError, match=r"_b\.csv' begins with _"):
        count({"_b.csv": scored(7, seed=1)})
    assert (count({}, "a.csv"), count({}, "*[ab].csv")) == (5, 12)
