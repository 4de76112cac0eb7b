"""`streameval monitor init`, `ingest` and `report`."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import streameval as se
from tests.monitoring.store.traffic import DAY, START, assert_holds, traffic

COLUMNS = "--label", "y", "--score", "p", "--time", "ts"
BY_ID = *COLUMNS, "--id", "id", "--label-time", "lts"
WAYS = pytest.mark.parametrize("columns", [COLUMNS, BY_ID], ids=["whole", "by id"])


@pytest.fixture
def monitor(tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step="1d", ttl="1d") as monitor:
        yield monitor


@pytest.fixture
def ingest(run, monitor):
    return lambda *words, **more: run("monitor", "ingest", "m.db", *words, **more)


def test_from_files_to_a_report(run, tmp_path):
    rows = traffic(24_000)
    rows.loc[(rows.ts >= START + 5 * DAY) & (rows.g == "7"), "p"] = 0.5
    for name in ("pred", "lab", "none"):
        (tmp_path / name).mkdir()
    rows[["id", "p", "ts", "g"]].to_parquet(tmp_path / "pred" / "a.parquet")
    rows.query("y == 1")[["id", "y", "lts"]].to_json(tmp_path / "lab" / "a", orient="records", lines=True)
    run(
        "monitor", "init", "m.db", "--by", "g", "--step", "12h", "--ttl", "1d", "--default-label", "0", *BY_ID
    )
    command = "monitor", "ingest", "m.db", "--predictions", "pred", "--labels"
    assert "waits for a label" in run(*command, "none").stderr
    assert (
        f"Added {rows.y.sum():,} labels. 1 of the files had been read before." in run(*command, "lab").stdout
    )
    with se.Monitor(tmp_path / "m.db") as monitor:
        assert_holds(monitor, rows)

    command = "monitor", "report", "m.db", "--reference", "3d", "--fail-on-findings"
    assert run(*command, status=1).stdout.startswith("ROC AUC fell in g = 7: 0.500 on 2025-01-06")
    result = json.loads(run(*command, "--from", "2025-01-04", "--to", "2025-01-06", "--json").stdout)
    assert result["metrics"]["count"] == rows.ts.between(START + 3 * DAY, START + 5 * DAY, "left").sum()
    assert [window["provisional"] for window in result["windows"]] == [False, True]
    assert (result["findings"], len(result["drift"]), result["status"]["late"]) == ([], 1, 0)
    assert "no later window" in run("monitor", "report", "m.db", "--reference", "9d", status=2).stderr


@WAYS
def test_a_log_counts_once_while_it_grows_and_after_it_is_renamed_and_packed(
    ingest, monitor, tmp_path, columns
):
    rows, log = traffic(), tmp_path / "log.csv"
    text = rows[["id", "y", "ts", "lts", "g", "p"]].to_csv(index=False).encode()
    for end in (5, text.index(b"\n", 100_000) - 9, len(text)):
        log.write_bytes(text[:end])
        output = ingest("log.csv", *columns, "--no-settle")
        assert ("half written" in output.stderr) is (end < len(text))
        assert monitor.between(None, None).compute().overall["count"] == max(text[:end].count(b"\n") - 1, 0)
    log.rename(tmp_path / "log.1")
    (tmp_path / "log.2.gz").write_bytes(gzip.compress(text))
    ingest("log.1", "log.2.gz", "-", *columns, stdin=text, status=2 * (columns is BY_ID))
    ingest("log.1", "log.2.gz", *columns)
    assert_holds(monitor, rows)
    assert monitor.status()["duplicates"] == 0


@pytest.mark.parametrize("halves", [("--predictions", "--labels"), ("--labels", "--predictions")])
def test_a_backfill_may_bring_its_halves_in_two_commands(ingest, monitor, tmp_path, halves):
    recent, old = traffic(first=20), traffic(seed=1)
    for name, rows in {"recent": recent, "old": old}.items():
        rows.to_csv(tmp_path / name)
    ingest("recent", *BY_ID)
    for half in halves:
        ingest(half, "old", *BY_ID)
    assert_holds(monitor, pd.concat([old, recent]))
    assert monitor.between(None, START + 9 * DAY, provisional=False).compute().overall["count"] == len(old)


def test_a_last_line_without_its_end_counts_once_the_file_is_finished(ingest, monitor, tmp_path):
    rows = traffic(300)
    for part, name in enumerate(["old", "said", "json"]):
        share = rows[part::3]
        text = (
            share.to_json(orient="records", lines=True, double_precision=15) if part == 2 else share.to_csv()
        )
        (tmp_path / name).write_text(text.rstrip())
    os.utime(tmp_path / "old", (0, 0))
    ingest("old", "json", *COLUMNS)
    ingest("said", *COLUMNS, "--complete")
    assert_holds(monitor, rows)


def test_a_growing_log_with_skipped_rows_counts_once(run, tmp_path):
    rows = traffic(300)
    rows["ts"] = rows.ts.where(rows.index % 10 > 0)
    run("monitor", "init", "m.db", "--step", "1d", "--skip-missing", *COLUMNS)
    for end in (100, 300):
        rows[:end].to_csv(tmp_path / "log.csv")
        run("monitor", "ingest", "m.db", "log.csv")
    metrics = json.loads(run("monitor", "report", "m.db", "--json").stdout)["metrics"]
    assert (metrics["count"], metrics["skipped"]) == (270, 30)


def test_a_shorter_or_longer_export_counts_once_and_an_edited_one_is_refused(ingest, monitor, tmp_path):
    rows = traffic()
    rows[:2000].to_csv(tmp_path / "a.csv")
    rows[:1000].to_csv(tmp_path / "shorter.csv")
    rows.drop(1500).to_csv(tmp_path / "edited.csv")
    rows.to_parquet(tmp_path / "longer.parquet")
    assert "Added 2,000 rows (not added: duplicates 1,000)" in ingest("a.csv", "shorter.csv", *COLUMNS).stdout
    assert "but they do not line up" in ingest("edited.csv", *COLUMNS, status=2).stderr
    ingest("longer.parquet", *COLUMNS)
    assert_holds(monitor, rows)


# How the digests that version 0.2.0 stored begin: those of the file's bytes, and then those of its rows.
DIGESTS = {
    "--label y --score p --by g --weight w": "2feab768 7baa363a 7e2f91fa 8514aa60",
    "--label y --score p --ranges w=2 --id id": (
        "437d040b d3f7af2b 2cc93a78 6f18ffb4 3c8a9cdc b1c0ff3a df35441d 70737353"
    ),
    "--label name --prediction guess": "e6f931c7 aa8d14b9 03987a36 fc4efe00",
}


@pytest.mark.parametrize("columns", DIGESTS)
def test_a_file_keeps_its_digests_so_that_an_older_monitor_does_not_count_it_again(call, columns):
    names, groups = ["Spam", "ham", "SPAM"], ["DE", "7.0", "true", "1.5", ""]
    text = "id,y,p,w,g,name,guess,ts\n" + "".join(
        f"r{row},{row % 2},0.{row:02},{row % 4},{groups[row % 5]},{names[row % 3]},ham,2025-01-01\n"
        for row in range(70)
    )
    call(f"monitor init m.db {columns} --time ts")
    call("monitor ingest m.db a.csv", csv=text)
    with closing(sqlite3.connect("m.db")) as database:
        files = {digest.hex()[:8] for (digest,) in database.execute("SELECT digest FROM finished_files")}
        rows = database.execute("SELECT first_row_digest, opening_digest, digest FROM sources ORDER BY 1")
        of_rows = [digest.hex()[:8] for row in rows for digest in row]
    expected, file_count = DIGESTS[columns].split(), 2 if "--id" in columns else 1
    assert files >= {*expected[:file_count]}
    assert of_rows == expected[file_count:]


def test_equal_files_in_two_partitions_are_other_rows(ingest, monitor, tmp_path):
    for name in "ab":
        (tmp_path / "parts" / f"g={name}").mkdir(parents=True)
        traffic(200).drop(columns="g").to_csv(tmp_path / "parts" / f"g={name}" / "0.csv")
    ingest("parts", *COLUMNS)
    assert_holds(monitor, pd.concat([traffic(200).assign(g=name) for name in "ab"]))


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ("--score cat dog 7", "--label y"),
        ("--score cat dog 7 --intervals", "--label y --id id"),
        ("--prediction guess --by odd --ranges cat=0.3 --cross", "--label y"),
        ("--query y -k 1", "--label id --score cat"),
    ],
)
def test_every_task_of_evaluate_gives_its_result(run, tmp_path, settings, columns):
    pd.read_csv(tmp_path / "c.csv").assign(id=[1, 2, 3], ts="2025-01-01").to_csv(tmp_path / "c.csv")
    run("monitor", "init", "m.db", *settings.split())
    run("monitor", "ingest", "m.db", "c.csv", "--time", "ts", *columns.split())
    ours = json.loads(run("monitor", "report", "m.db", "--json").stdout)
    options = f"{settings} {columns.removesuffix(' --id id')} --json".split()
    theirs = json.loads(run("evaluate", "c.csv", *options).stdout)
    assert ours["metrics"] == pytest.approx(theirs["metrics"])
    assert len(ours["slices"]) == len(theirs.get("slices", []))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("init m.db", "exists already"),
        ("init n.db --default-label maybe", "--default-label is 'maybe'"),
        ("init n.db --by g --cross", "--cross needs two columns"),
        ("ingest a.csv b.csv --label y", "is not a streameval monitor"),
        ("ingest m.db a.csv --label y --score p", "Missing option --time"),
        ("ingest m.db --predictions a.csv --labels b.csv", "need --id"),
        ("ingest m.db a.csv --label y --score p --time w --unit z", "--unit does not apply"),
        ("report absent.db", "There is no monitor"),
        ("report m.db --window 1h", "multiple of its step"),
        ("report m.db --from yesterday", "from is 'yesterday'"),
        ("report m.db --key auc", "--key is 'auc'"),
        ("serve m.db --host 0.0.0.0 --no-token", "needs a token"),
        ("serve m.db --reference 36h", "whole number of panes"),
    ],
)
def test_each_mistake_is_named(run, monitor, words, message):
    assert message in run("monitor", *words.split(), status=2).stderr


def test_the_times_of_labels_are_refused_where_they_would_be_ignored(ingest):
    traffic().to_parquet("a.parquet")
    assert "--label-time needs --id" in ingest("a.parquet", *COLUMNS, "--label-time", "lts", status=2).stderr


def test_a_monitor_of_compared_models_refuses_a_reference(call):
    se.Monitor.create("m.db", se.Compared(se.BinaryEvaluator(), ["old", "new"])).close()
    assert "Findings are about one model" in call("monitor report m.db --reference 7d", 2)
