"""Rows without ids count once, and none is lost. STREAMEVAL_SIMULATIONS sets the number of cases."""

import os

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.monitoring.ingest import logs
from tests.monitoring.ingest.logs import Planner, World
from tests.monitoring.store.traffic import DAY, START, assert_holds, query, traffic
from tests.running import invoke

SEEDS = range(int(os.environ.get("STREAMEVAL_SIMULATIONS", 8)))


@pytest.mark.parametrize("kind", logs.INDEPENDENT)
def test_independent_logs_are_never_refused_and_lose_no_row(kind):
    for seed in SEEDS:
        files = logs.independent_logs(kind, np.random.default_rng([logs.INDEPENDENT.index(kind), seed]))
        planner = Planner()
        for name, rows in files.items():
            planner.add(name, rows)
        assert (planner.refusals, planner.holds(*files.values())) == (0, True), seed


@pytest.mark.parametrize("kind", logs.OVERLAPPING)
def test_overlapping_files_count_once(kind):
    for seed in SEEDS:
        files, events = logs.overlapping_logs(
            kind, np.random.default_rng([logs.OVERLAPPING.index(kind), seed])
        )
        planner = Planner()
        for name, rows in files:
            planner.add(name, rows)
        assert (planner.refusals, planner.holds(events)) == (0, True), seed


@pytest.mark.parametrize("kind", logs.COPIES)
def test_a_changed_copy_is_noticed_and_replaces_only_its_original(kind):
    for seed in SEEDS:
        rows, other, copy = logs.copied_log(kind, np.random.default_rng([logs.COPIES.index(kind), seed]))
        planner = Planner()
        for name, file in {"other": other, "original": rows, "copy": copy}.items():
            planner.add(name, file)
        assert (planner.refusals, planner.holds(other, copy)) == (1, True), seed


def test_a_short_rescored_copy_with_few_positives_is_noticed():
    world, random = World(1, 0.02, 2, 1, False), np.random.default_rng(0)
    copy = (rows := world.log(random, 60)).copy()
    copy["p"] = world.scores(random, rows["y"])
    (planner := Planner()).add("original", rows)
    planner.add("copy", copy)
    assert (planner.refusals, planner.holds(copy)) == (1, True)


def test_a_short_shuffled_copy_is_noticed():
    for seed in range(5):
        rows = World(10, 0.1, 2, 1, False).log(random := np.random.default_rng(seed), 40)
        (planner := Planner()).add("original", rows)
        planner.add("copy", random.permutation(rows))
        assert (planner.refusals, planner.holds(rows)) == (1, True), seed


def test_tiny_logs_count_once_when_they_are_concatenated_with_a_longer_one():
    rows, planner = World(1, 0.5, 2, 1, False).log(np.random.default_rng(0), 300), Planner()
    for number, piece in enumerate([*np.split(rows, [1, 2, 297, 298]), rows]):
        planner.add(f"export{number}", piece)
    assert (planner.refusals, planner.holds(rows)) == (0, True)


def simulated_ingest(location, files):
    """Ingest pairs of a name and rows in turn, and return the stored rows as sorted tuples."""
    invoke("monitor", "init", location, *logs.SETTINGS, "--step", "30d")
    for name, rows in files:
        logs.as_frame(rows).to_csv(name, index=False)
        invoke("monitor", "ingest", location, name, "--no-settle")
    with se.Monitor(location) as monitor:
        stored = query(monitor, "SELECT time / 1000000, label, score, slices FROM predictions")
    return sorted((time, int(y), p, int(g[7:-2])) for time, y, p, g in stored.itertuples(index=False))


@pytest.mark.parametrize("kind", [*logs.INDEPENDENT, *logs.OVERLAPPING])
def test_the_command_stores_each_simulated_event_once(kind):
    for seed in SEEDS[::25]:
        random = np.random.default_rng([len(kind), seed, 1])
        if kind in logs.INDEPENDENT:
            files = [*logs.independent_logs(kind, random).items()]
            events = np.concatenate([rows for _, rows in files])
        else:
            files, events = logs.overlapping_logs(kind, random)
        assert simulated_ingest(f"{seed}.db", files) == sorted(events.tolist()), seed


def test_tiny_logs_of_two_servers_may_have_the_same_rows(command, monitor):
    row = traffic(1)
    for name in ("events.web1.csv", "events.web2.csv", "events.web2-b.csv"):
        row.to_csv(name)
        command(f"ingest {name}")
    assert monitor.between(None, None).compute().overall["count"] == 3


CHANGES = {
    "do not line up": lambda rows: rows.sample(frac=1, random_state=0),
    "other labels": lambda rows: rows.assign(y=1 - rows.y),
    "other scores": lambda rows: rows.assign(p=(1 - rows.p).round(2)),
    "other slice values": lambda rows: rows.assign(g=rows.g + "x"),
}


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("choice", ["--on-conflict replace", "--on-conflict keep", "--append", "--id id"])
def test_a_changed_copy_is_refused_whole_and_each_choice_gives_its_rows(command, monitor, how, choice):
    rows = traffic(600, days=1).assign(p=lambda rows: rows.p.round(2), ts=lambda rows: rows.ts // 600 * 600)
    rows.to_csv("a.csv")
    (copy := CHANGES[how](rows)).to_csv("b.csv")
    command("ingest a.csv")
    message = command("ingest b.csv", status=2)
    assert all(words in message for words in (how, "a.csv", "--id", "--on-conflict replace", "--append"))
    assert_holds(monitor, rows)
    if choice == "--id id":
        if how in ("do not line up", "other labels"):
            assert "which was ingested without ids" in command("ingest b.csv --id id", status=2)
        command("delete --source a.csv")
    for _ in range(2):
        command(f"ingest b.csv {choice}")
    assert_holds(monitor, {"--on-conflict keep": rows, "--append": pd.concat([rows, copy])}.get(choice, copy))


def test_an_independent_log_with_ids_may_share_the_period_of_one_without(command, monitor):
    first, second = (traffic(600, 1, seed).round({"p": 1, "ts": -3}) for seed in (0, 1))
    first.to_csv("a.csv")
    second.to_csv("b.csv")
    command("ingest a.csv")
    command("ingest b.csv --id id")
    assert_holds(monitor, pd.concat([first, second]))


def test_an_export_that_overlaps_a_corrected_one_counts_once(command, monitor):
    right = traffic(900)
    right[:600].assign(y=lambda rows: rows.y ^ (rows.index % 3 == 0)).to_csv("wrong.csv")
    right[:600].to_csv("right.csv")
    right[300:].to_csv("next.csv")
    command("ingest wrong.csv")
    assert "Replaced 200." in command("ingest right.csv --on-conflict replace")
    command("ingest next.csv")
    assert_holds(monitor, right)


def test_a_deleted_day_is_filled_in_by_a_corrected_export(command, monitor):
    right = traffic(900)
    right.assign(p=right.p.mask(right.ts.between(START + DAY, START + 2 * DAY, "left"), 0.5)).to_csv("a.csv")
    right.to_csv("b.csv")
    command("ingest a.csv")
    command("delete --from 2025-01-02 --to 2025-01-03")
    command("ingest a.csv b.csv")
    assert_holds(monitor, right)
