"""Ingested files as sources: deleting them, versions, conflicts, and changes to the monitor in between."""

import json
import re

import numpy as np
import pytest

import streameval as se
from tests.monitoring.store.traffic import DAY, START, assert_holds, traffic
from tests.running import invoke, run_command

WAYS = pytest.mark.parametrize("ids", ["", "--id id"], ids=["whole", "by id"])
ROWS = traffic(900)


@WAYS
def test_a_row_belongs_to_the_first_source_that_brought_it(command, monitor, ids):
    ROWS[:600].to_csv("a.csv")
    ROWS[300:].to_csv("b.csv")
    command(f"ingest a.csv b.csv {ids}")
    assert "Deleted 300 predictions" in command("delete --source b.csv")
    assert "'b.csv' was deleted from the monitor" in command(f"ingest a.csv b.csv {ids}")
    assert_holds(monitor, ROWS[:600])
    for _ in range(2):
        command(f"ingest b.csv --append {ids}")
        assert_holds(monitor, ROWS)
    command("delete --source a.csv")
    assert_holds(monitor, ROWS[600:])


@WAYS
def test_a_longer_export_owns_only_its_further_rows(command, monitor, ids):
    for name, stop in {"monday": 300, "tuesday": 600, "wednesday": 900}.items():
        ROWS[:stop].to_csv(f"{name}.csv")
        command(f"ingest {name}.csv {ids}")
    ROWS[100:800].to_csv("middle.csv")
    command(f"ingest middle.csv {ids}")
    command("delete --source tuesday.csv")
    command(f"ingest monday.csv tuesday.csv wednesday.csv {ids}")
    assert_holds(monitor, ROWS.drop(range(300, 600)))


@WAYS
def test_a_deleted_file_is_read_again_only_once_its_rows_change(command, monitor, ids):
    ROWS[:600].to_csv("a.csv")
    ROWS[:600].to_parquet("a.parquet")
    command(f"ingest a.csv {ids}")
    command("delete --source a.csv")
    assert "Added 0" in command(f"ingest a.csv a.parquet {ids}")
    ROWS.to_csv("a.csv")
    command(f"ingest a.csv {ids}")
    assert_holds(monitor, ROWS)


@WAYS
def test_several_files_under_one_name_are_told_apart_by_number(command, monitor, ids):
    for rows in (ROWS[:300], ROWS[300:]):
        rows.to_csv("a.csv")
        command(f"ingest a.csv {ids}")
    for number in re.findall(r"#(\d+) \(300 rows", command("delete --source a.csv", status=2)):
        command(f"delete --source a.csv#{number}")
    assert_holds(monitor, ROWS[300:])


def test_deleting_a_file_of_labels_brings_back_the_earlier_labels(command, monitor):
    ROWS.to_csv("a.csv")
    (wrong := ROWS.assign(y=1 - ROWS.y, lts=ROWS.lts + 1)).to_csv("wrong.csv")
    command("ingest a.csv --labels wrong.csv --id id --label-time lts")
    assert_holds(monitor, wrong)
    assert command("delete --source wrong.csv") == "Deleted 0 predictions and 900 labels."
    command("ingest a.csv --labels wrong.csv --id id --label-time lts")
    assert_holds(monitor, ROWS)


@WAYS
def test_each_version_of_the_model_has_its_own_rows(command, monitor, ids):
    ROWS.to_csv("a.csv")
    ROWS.assign(p=1 - ROWS.p).to_csv("b.csv")
    for words in ("a.csv", "b.csv --model-version flipped", "a.csv --model-version same") * 2:
        command(f"ingest {words} {ids}")
    old, flipped, same = (
        monitor.between(None, None, model_version=name).compute().overall for name in monitor.model_versions
    )
    assert (old["count"], flipped["count"], same["count"]) == (900, 900, 900)
    assert old["roc_auc"] == same["roc_auc"] == pytest.approx(1 - flipped["roc_auc"])
    assert "Deleted 900 predictions and 0" in command("delete --source a.csv --model-version same")
    assert_holds(monitor, ROWS)


@pytest.mark.parametrize("choice", ["replace", "keep"])
def test_a_conflict_by_id_names_its_line(command, monitor, choice):
    ROWS.to_csv("a.csv")
    (changed := ROWS.assign(p=ROWS.p.mask(ROWS.index == 700, 0.125))).to_csv("b.csv")
    message = command("ingest a.csv b.csv --id id", status=2)
    assert all(words in message for words in ("'b.csv', line 702", "0.125", "--on-conflict replace"))
    command(f"ingest a.csv b.csv --id id --on-conflict {choice}")
    assert_holds(monitor, changed if choice == "replace" else ROWS)


@WAYS
def test_a_bad_row_is_named_and_the_mended_file_counts_once(command, monitor, ids):
    ROWS.assign(p=ROWS.p.mask(ROWS.index == 850, 7)).to_csv("a.csv")
    assert "'a.csv', line 852: column 'p' is 7" in command(f"ingest a.csv {ids}", status=2)
    ROWS.to_csv("a.csv")
    command(f"ingest a.csv {ids}")
    assert_holds(monitor, ROWS)
    assert monitor.status()["duplicates"] == 0


@WAYS
def test_a_new_slice_column_brings_no_row_again(command, monitor, ids):
    rows = ROWS.assign(h="x")
    rows[:300].to_csv("growing.csv")
    rows[600:750].to_csv("deleted.csv")
    rows[750:].to_csv("done.csv")
    command(line := f"ingest growing.csv deleted.csv done.csv {ids}")
    command("delete --source deleted.csv")
    command("configure --by g h")
    rows[:600].to_csv("growing.csv")
    command(line)
    assert_holds(monitor, ROWS.drop(range(600, 750)))
    assert monitor.between(None, None).compute()["h", "x"]["count"] == 300
    assert "Deleted 150 predictions" in command("delete --source done.csv")


def test_replacing_gives_rows_with_ids_their_values_in_a_new_column(command, monitor):
    ROWS.assign(h="x").to_csv("a.csv")
    command("ingest a.csv --id id")
    command("configure --by g h")
    command("ingest a.csv --id id --on-conflict replace")
    assert monitor.between(None, None).compute()["h", "x"]["count"] == len(ROWS)


@WAYS
@pytest.mark.parametrize("days", [2, 4])
def test_an_export_that_overlaps_compacted_rows_counts_once(command, monitor, ids, days):
    ROWS[ROWS.ts < START + 4 * DAY].to_csv("a.csv")
    ROWS[ROWS.ts >= START + DAY].to_csv("b.csv")
    command(f"ingest a.csv {ids}")
    command(f"compact --before 2025-01-0{1 + days}")
    command(f"ingest a.csv b.csv {ids}")
    assert_holds(monitor, ROWS)
    assert "were compacted" in command("delete --source a.csv", status=2)


@pytest.mark.parametrize(
    "columns",
    [
        "--label y --score p --weight w",
        "--label animal --score cat dog",
        "--label animal --prediction guess",
        "--multilabel --label y other --score p cat",
        "--multilabel --label y other --prediction y2 y3",
        "--label y --score p --query q -k 2",
    ],
)
def test_overlapping_exports_of_every_kind_of_model_give_what_evaluate_does(new_location, columns):
    random = np.random.default_rng(0)
    rows = ROWS.assign(w=random.integers(1, 4, 900), cat=random.random(900).round(2), q=ROWS.index // 5)
    rows = rows.assign(other=random.integers(2, size=900), y2=random.integers(2, size=900), dog=1 - rows.cat)
    rows = rows.assign(animal=random.choice(["cat", "dog"], 900), guess=random.choice(["cat", "dog"], 900))
    rows["y3"] = random.integers(2, size=900)
    rows[["ts", "g"]] = rows.groupby("q")[["ts", "g"]].transform("first")
    rows.to_csv("all.csv")
    rows[:600].to_csv("a.csv")
    rows[300:].to_parquet("b.parquet")
    words = *columns.split(), "--by", "g"
    invoke("monitor", "init", location := new_location(), *words, "--time", "ts", "--step", "1d")
    invoke("monitor", "ingest", location, "b.parquet", "a.csv")
    ours = json.loads(run_command("monitor", "report", location, "--json"))
    theirs = json.loads(run_command("evaluate", "all.csv", *words, "--json"))
    assert ours["metrics"] == pytest.approx(theirs["metrics"])
    assert len(ours["slices"]) == len(theirs["slices"]) == 3


def test_overlapping_exports_of_compared_models_count_once(new_location):
    rows, columns = ROWS.assign(new=ROWS.p**2), ("--label", "y", "--score", "p", "new", "--time", "ts")
    rows[:600].to_csv("a.csv")
    rows[300:].to_csv("b.csv")
    expected = se.Compared(se.BinaryEvaluator(), ["p", "new"])
    with se.Monitor.create(location := new_location(), expected.copy(), step="1d") as monitor:
        invoke("monitor", "ingest", location, "a.csv", "b.csv", *columns)
        ours = monitor.between(None, None).compute().overall
    expected.update(rows.y, {"p": rows.p, "new": rows.new})
    for name in ("p", "new"):
        for key in ("count", "roc_auc", "log_loss"):
            assert ours[name][key] == pytest.approx(expected.compute()[name][key])


def test_a_file_with_ids_can_be_made_to_count_again(command, monitor):
    ROWS[:600].to_csv("a.csv")
    ROWS[300:].to_csv("b.csv")
    ROWS[300:].assign(p=0.5).to_csv("wrong.csv")
    command("ingest a.csv b.csv --id id")
    for mishap, remedy in [
        ("ingest --predictions wrong.csv --on-conflict replace --id id", "b.csv --on-conflict replace"),
        ("delete --from 2025-01-02 --to 2025-01-06", "a.csv b.csv --append"),
    ]:
        command(mishap)
        command(f"ingest {remedy} --id id")
        assert_holds(monitor, ROWS)
    command("delete --source a.csv")
    command("ingest b.csv --append --id id")
    assert_holds(monitor, ROWS[300:])
    assert "Added 0" in command("ingest b.csv --id id")


def test_labels_that_lost_a_tie_can_be_made_to_count(command, monitor):
    ROWS.to_csv("a.csv")
    (corrected := ROWS.assign(y=ROWS.y.where(ROWS.index > 200, 0))).to_csv("corrected.csv")
    command("ingest a.csv --id id --label-time lts")
    for choice, expected in (("raise", ROWS), ("replace", corrected)):
        command(f"ingest --labels corrected.csv --id id --label-time lts --on-conflict {choice}")
        assert_holds(monitor, expected)
