"""The table `metric_history` has what scikit-learn computes from the rows, whatever has happened to them."""

import json

import pytest
from sklearn.metrics import log_loss, roc_auc_score

import streameval as se
from streameval.monitoring.alerts import metric_history
from streameval.monitoring.store.store import Store
from tests.monitoring.store.traffic import DAY, START, label, location_of, predict, query, traffic


def refresh(monitor, size="1d"):
    """Return how many windows were rewritten."""
    store = Store(location_of(monitor))
    try:
        return metric_history.refresh(store, size)
    finally:
        store.database.close()


def assert_table_has(monitor, rows, *, has_slices=True):
    table, expected = query(monitor, "SELECT * FROM metric_history WHERE window_length = '1d'"), {}
    for day, of_day in rows.groupby(rows.ts // DAY * DAY):
        expected[day, None, "log_loss", len(of_day)] = log_loss(of_day.y, of_day.p)
        for value, part in [(None, of_day), *(of_day.groupby("g") if has_slices else ())]:
            expected[day, value, "roc_auc", len(part)] = roc_auc_score(part.y, part.p)
    table = table[(table.slices != "{}") | table.key.isin(["roc_auc", "log_loss"])]
    found = {(r.time, json.loads(r.slices).get("g"), r.key, r.row_count): r.value for r in table.itertuples()}
    assert (found, len(table)) == (pytest.approx(expected, abs=1e-9), len(expected))
    assert (table.end_time == table.time + DAY).all()


def test_the_table_follows_labels_deletions_and_settings_and_rewrites_only_what_changed(new_location):
    rows = traffic(1200, days=4)
    with se.Monitor.create(new_location(), se.BinaryEvaluator(), by=["g"], step="6h", ttl="9d") as monitor:
        predict(monitor, rows)
        label(monitor, rows[5:])
        monitor.check(at=START + 4 * DAY)
        assert_table_has(monitor, rows[5:])
        assert (refresh(monitor), refresh(monitor, "12h")) == (0, 8)

        label(monitor, rows[:5])
        assert refresh(monitor) == 1
        assert_table_has(monitor, rows)
        halves = query(monitor, "SELECT DISTINCT time FROM metric_history WHERE window_length = '12h'")
        assert sorted(halves.time) == [START + half * DAY / 2 for half in range(1, 8)]

        monitor.settle(until=START + DAY)
        assert refresh(monitor) == 1
        assert {*query(monitor, "SELECT time FROM metric_history WHERE NOT provisional").time} == {START}

        monitor.delete(start=START + 2.5 * DAY)
        assert refresh(monitor) == 1
        assert_table_has(monitor, rows := rows[rows.ts < START + 2.5 * DAY])
        monitor.configure(by=[])
        assert refresh(monitor) == 3
        assert_table_has(monitor, rows, has_slices=False)

        monitor.copy(location := new_location())
        monitor.delete(model_version="default")
        assert query(monitor, "SELECT * FROM metric_history").empty
    with se.Monitor(location) as copy:
        assert refresh(copy) == 0
        assert_table_has(copy, rows, has_slices=False)


@pytest.mark.parametrize(
    ("template", "batch", "key", "value"),
    [
        (se.BinaryEvaluator(), {"y_true": [1, 1], "y_score": [0.2, 0.8]}, "roc_auc", None),
        (se.Resampled(se.BinaryEvaluator()), {"y_true": [1, 0], "y_score": [0.2, 0.8]}, "roc_auc", 0),
        (se.ConfusionMatrix(), {"y_true": ["a", "b"], "y_pred": ["a", "a"]}, "accuracy", 0.5),
        (se.RankingEvaluator(), {"y_true": [0, 1], "y_score": [2, 1], "query_id": [1, 1]}, "map", 0.5),
        (
            se.Compared(se.BinaryEvaluator(), ["old", "new"]),
            {"y_true": [0, 1], "y_score": {"old": [0.8, 0.2], "new": [0.2, 0.8]}},
            "new/roc_auc",
            1,
        ),
    ],
    ids=lambda item: type(item).__name__ if isinstance(item, se.Accumulator) else "",
)
def test_any_kind_of_model_has_a_history(tmp_path, template, batch, key, value):
    with se.Monitor.create(tmp_path / "m.db", template, by=["g"], timezone="Asia/Kolkata") as monitor:
        panes = monitor.template
        panes.update(**batch, time=START, by={"g": "a"})
        monitor.add(panes, model_version="v2")
        assert monitor.check(at=START) == []
        table = query(monitor, "SELECT * FROM metric_history")
        of_key = query(
            monitor, f"SELECT value FROM metric_history WHERE key = '{key}' AND slice = 'all rows'"
        )
    assert of_key.value.tolist() == [value]
    assert ({*table.model_version}, {*table.time}) == ({"v2"}, {START - 5.5 * 3600})
    assert {*table.slice} == {"all rows", "g = a"}
