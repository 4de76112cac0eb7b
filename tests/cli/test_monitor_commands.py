"""The commands that change a monitor: configure, delete, compact and copy."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, fbeta_score, top_k_accuracy_score

import streameval as se
from tests.checks import assert_close
from tests.monitoring.store.traffic import DAY, START, assert_holds, traffic

ROWS = traffic(400).assign(h=lambda rows: rows.index % 2, amount=lambda rows: rows.index)


@pytest.fixture
def location(call, new_location):
    """Gives a monitor that has read `ROWS` from the file rows.csv."""
    ROWS.to_csv("rows.csv")
    columns = "--id id --label y --score p --time ts --label-time lts"
    call(f"monitor init {(location := new_location())} {columns} --by g h --step 1d")
    call(f"monitor ingest {location} rows.csv --complete")
    return location


def result_of(location):
    with se.Monitor(location) as monitor:
        return monitor.between(None, None).compute()


def test_configure_changes_the_settings_that_it_is_given_and_unset_restores_them(call, location):
    before = result_of(location).to_dict()
    call(f"monitor configure {location} --threshold 0.8 --beta 2 --at-fpr 0.1 --at-top 0.2 --intervals")
    call(f"monitor configure {location} --ttl 1h --default-label 0 --cross --max-slices 20 --max-bins 512")
    labels, result = ROWS.y * (ROWS.lts <= (ROWS.ts // DAY + 1) * DAY + 3600), result_of(location)
    expected = {
        "accuracy": accuracy_score(labels, ROWS.p >= 0.8),
        "f2": fbeta_score(labels, ROWS.p >= 0.8, beta=2),
    }
    assert_close(result.overall, expected)
    assert ("accuracy" in result.overall.intervals, len(result)) == (True, 3 + 2 + 6)
    call(f"monitor configure {location} --by g --keep 1d")
    assert len(result_of(location)) == 3
    names = "threshold beta at-fpr at_top intervals ttl default-label cross max-slices max-bins keep"
    call(f"monitor configure {location} --by g h " + " ".join(f"--unset {name}" for name in names.split()))
    call(f"monitor ingest {location} --settle-after 1d")
    assert result_of(location).to_dict() == pytest.approx(before, nan_ok=True)
    call(f"monitor configure {location} --unset by")
    assert len(result_of(location)) == 0


def test_configure_refuses_what_cannot_apply_and_changes_nothing(call, location):
    assert "Compacted" in call(f"monitor compact {location} --before 2025-01-03")
    for flags, message in [
        ("--unset step", "there is no setting 'step'"),
        ("--ttl 1d --unset ttl", "--ttl is both given and unset"),
        ("--top-k 2", "--top-k does not apply"),
        ("--default-label maybe", "one of the template's labels"),
        ("--max-slices 2", "one slice more"),
        ("--keep 1d --threshold 0.8", "from 2025-01-01 through 2025-01-02"),
        ("--by g", "from 2025-01-01 through 2025-01-02"),
    ]:
        assert message in call(f"monitor configure {location} {flags}", status=2)
    call(f"monitor ingest {location} --settle-after 1d")
    with se.Monitor(location) as monitor:
        assert_holds(monitor, ROWS)


def test_configure_changes_a_model_with_many_classes(call, new_location):
    random, classes = np.random.default_rng(0), ["cat", "dog", "emu"]
    scores, labels = random.dirichlet([1, 1, 1], 400), random.choice(classes, 400)
    ROWS.assign(y=labels, **dict(zip(classes, scores.T, strict=True))).to_csv("rows.csv")
    call(f"monitor init {(location := new_location())} --label y --score cat dog emu --time ts --step 1d")
    call(f"monitor ingest {location} rows.csv --complete")
    call(f"monitor configure {location} --top-k 2")
    assert result_of(location).overall["top_2_accuracy"] == top_k_accuracy_score(labels, scores, k=2)
    assert "--threshold does not apply" in call(f"monitor configure {location} --threshold 0.2", status=2)


def test_columns_to_slice_by_can_change_around_ranges(call):
    ROWS[:200].to_csv("first.csv")
    ROWS[200:].to_csv("second.csv")
    call("monitor init m.db --label y --score p --time ts --step 1d --by g --ranges amount=100,300")
    call("monitor ingest m.db first.csv --complete")
    call("monitor configure m.db --by g h")
    call("monitor ingest m.db second.csv --complete")
    counts = [report["count"] for (column, _), report in result_of("m.db").items() if column == "amount"]
    assert sorted(counts) == [100, 100, 200]


def test_delete_says_what_it_deleted_and_a_copy_keeps_it(call, location, new_location):
    call(f"monitor copy {location} {(copy := new_location())}")
    assert "exists already" in call(f"monitor copy {location} {copy}", status=2)
    assert "not clear what to delete" in call(f"monitor delete {location}", status=2)
    assert call(f"monitor delete {location} --ids 0-398 0-399") == "Deleted 2 predictions and 2 labels."
    rest = ROWS[:398].query(f"ts >= {START + DAY}")
    printed = call(f"monitor delete {location} --from 2025-01-01 --to 2025-01-02")
    assert printed == f"Deleted {398 - len(rest)} predictions and 0 labels."
    with se.Monitor(location) as monitor, se.Monitor(copy) as backup:
        assert_holds(monitor, rest)
        assert_holds(backup, ROWS)
    printed = call(f"monitor delete {location} --source rows.csv")
    assert printed == f"Deleted {len(rest)} predictions and 398 labels."
    assert "was deleted from the monitor" in call(f"monitor ingest {location} rows.csv --complete")
    assert result_of(location).overall["count"] == 0
    assert "Deleted 400 predictions" in call(f"monitor delete {copy} --model-version default")
    assert "Missing option --before" in call(f"monitor compact {location}", status=2)
