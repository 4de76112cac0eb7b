"""Changes of settings, compaction, deletion, jobs that run again, and queues that are replayed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

import streameval as se
from tests.checks import assert_close, filled
from tests.monitoring.store.traffic import (
    DAY,
    START,
    assert_holds,
    label,
    location_of,
    predict,
    query,
    traffic,
)
from tests.running import invoke

FIRST_DAYS = "from 2025-01-01 through 2025-01-02"


def loaded(monitor, rows):
    predict(monitor, rows)
    label(monitor, rows)
    return monitor


def overall(monitor):
    return monitor.between(None, None).compute().overall


def state_of(monitor, rows):
    return filled(monitor.template, rows.y, rows.p, time=rows.ts, by={"g": rows.g})


def test_each_setting_applies_to_the_old_rows(create):
    monitor, rows = create(step="1d", ttl=0), traffic(600)
    loaded(monitor, rows).settle(START + 9 * DAY)
    is_timely = rows.lts <= (rows.ts // DAY + 1) * DAY
    assert overall(monitor)["count"] == is_timely.sum() < 600
    monitor.configure(default_label=0)
    assert_holds(monitor, rows.assign(y=rows.y * is_timely))
    monitor.configure(ttl=None, default_label=None)
    assert_holds(monitor, rows)
    monitor.configure(template=se.BinaryEvaluator(threshold=0.8, pos_label=0), by=["g", "h"], cross=True)
    monitor.add_predictions("new", 0.9, time=START, by={"g": "a", "h": "x"})
    monitor.add_labels("new", 0)
    result, of_a = monitor.between(None, None).compute(), rows[rows.g == "a"]
    expected = {"count": len(of_a), "accuracy": accuracy_score(of_a.y == 0, of_a.p >= 0.8)}
    assert_close(result[("g", "h"), ("a", None)], expected)
    assert (result["h", None]["count"], result["h", "x"]["count"]) == (600, 1)
    monitor.configure(by=None, cross=False, keep="2d")
    monitor.settle(START + 9 * DAY)
    assert overall(monitor)["count"] == (rows.ts >= START + 3 * DAY).sum()


def test_a_change_that_needs_compacted_rows_names_their_dates_and_changes_nothing(create):
    monitor, rows = create(max_slices=3), traffic(600)
    loaded(monitor, rows).compact(START + 2 * DAY)
    changes = {
        "template": se.BinaryEvaluator(beta=2),
        "by": None,
        "cross": True,
        "ttl": 0,
        "default_label": 0,
    }
    for name, value in changes.items():
        with pytest.raises(se.InputError, match=f"A change of {name} cannot apply to the panes {FIRST_DAYS}"):
            monitor.configure(keep="1d", **{name: value})
    with pytest.raises(se.InputError, match="one slice more"):
        monitor.configure(max_slices=2)
    monitor.configure(template=se.BinaryEvaluator(), by=["g"], ttl="24h", max_slices=4)
    monitor.settle()
    assert_holds(monitor, rows)
    loaded(monitor, traffic(1, seed=1, first=3).assign(g="fourth"))
    monitor.compact(START + 9 * DAY)
    assert overall(monitor)["count"] == 601


def test_added_states_stand_in_the_way_of_a_template_and_not_of_ttl(create):
    monitor, rows = create(), traffic(600, days=2)
    monitor.add(state_of(monitor, rows))
    monitor.configure(ttl=None, default_label=0)
    with pytest.raises(se.InputError, match=FIRST_DAYS):
        monitor.configure(template=se.BinaryEvaluator(beta=2))
    assert_holds(monitor, rows)


LOGITS = {"score_type": "logit"}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (se.Resampled(se.BinaryEvaluator(pos_label="spam")), "not a probability"),
        (se.Resampled(se.BinaryEvaluator(**LOGITS)), "'ham'"),
        (se.BinaryEvaluator(pos_label="spam", **LOGITS), "have units"),
        (se.MulticlassEvaluator(["ham", "spam"]), "different scores or classes"),
    ],
    ids=["a repeat's score", "a label", "a unit", "the classes"],
)
def test_a_template_must_take_even_the_rows_that_do_not_count_yet(create, template, message):
    monitor = create(se.Resampled(se.BinaryEvaluator(pos_label="spam", **LOGITS)), by=None)
    monitor.add_predictions(["a", "a"], [0.5, 3.0], time=[START, START + DAY], unit="u")
    monitor.add_labels("early", "ham")
    with pytest.raises(se.InputError, match=message):
        monitor.configure(template=template)
    monitor.delete(end=START + DAY)
    monitor.add_labels("a", "spam")
    assert overall(monitor)["log_loss"] == pytest.approx(np.log1p(np.exp(-3)))


def test_compaction_keeps_the_results_and_sets_late_rows_apart(create):
    monitor, rows = create(), traffic(600)
    twin = create()  # Its drift pins the reference, which would then be spared.
    for one in (monitor, twin):
        predict(one, rows)
        label(one, rows[50:])
    drift, is_old = twin.drift("1d").to_dict(), rows.ts < START + 2 * DAY
    assert monitor.compact(START + 2 * DAY + 60) == {"panes": 8, "rows": is_old.sum()}
    assert monitor.compact(START + 2 * DAY) == {"panes": 0, "rows": 0}
    assert_close(monitor.drift("1d").to_dict(), drift, 1e-9)
    assert sorted(query(monitor, "SELECT id FROM labels").id) == sorted(rows.id[~is_old])
    more = traffic(100, seed=1)
    with pytest.warns(RuntimeWarning, match="compacted or evicted"):
        loaded(monitor, more)
    is_late = more.ts < START + 2 * DAY
    assert monitor.status()["late"] == is_late.sum()
    assert_holds(monitor, pd.concat([rows[50:], more[~is_late]]))


def test_keep_evicts_rows_with_their_labels_and_spares_open_ones(create):
    monitor, rows = create(keep="2d", step="1d"), traffic(600)
    loaded(monitor, rows).settle()
    kept = rows[rows.ts >= START + 3 * DAY]
    assert_holds(monitor, kept)
    assert monitor.status()["dropped"] == 600 - len(kept)
    assert sorted(query(monitor, "SELECT id FROM labels").id) == sorted(kept.id)
    with pytest.warns(RuntimeWarning, match="compacted or evicted"):
        loaded(monitor, rows).settle()
    assert_holds(monitor, kept)


def test_each_form_of_delete_removes_its_rows_and_no_others(create):
    monitor, rows = create(), traffic(900)
    by_id, whole = rows[rows.index % 3 > 0], rows[::3]
    loaded(monitor, by_id).add(state_of(monitor, whole), source="job")
    monitor.add_predictions(by_id.id, by_id.p, time=by_id.ts, by={"g": by_id.g}, model_version="v2")
    monitor.settle()
    assert monitor.delete(ids=by_id.id[:9], model_version="v2") == {"predictions": 9, "labels": 0}
    assert monitor.delete(ids=[*by_id.id[:10], "unknown"]) == {"predictions": 11, "labels": 10}
    assert monitor.delete(model_version="v2") == {"predictions": 590, "labels": 0}
    assert monitor.model_versions == ["default"]
    assert_holds(monitor, rows.drop(by_id.index[:10]))
    assert monitor.delete(source="job") == {"predictions": 300, "labels": 0}
    day = by_id[by_id.ts // DAY == START // DAY + 1]
    assert monitor.delete(start="2025-01-02", end="2025-01-03") == {"predictions": len(day), "labels": 0}
    assert_holds(monitor, by_id[10:].drop(day.index))
    predict(monitor, day)
    assert_holds(monitor, by_id[10:])
    for arguments in [{}, {"ids": ["a"], "source": "job"}, {"source": "job", "end": START}]:
        with pytest.raises(se.InputError, match="not clear what to delete"):
            monitor.delete(**arguments)


@pytest.mark.parametrize("as_state", [False, True])
def test_deleted_rows_free_their_slices_their_negative_label_and_their_units(create, as_state):
    monitor = create(se.Resampled(se.BinaryEvaluator(pos_label="spam")), max_slices=1)

    def add(name, negative="ham", g="a", **unit):
        if as_state:
            monitor.add(filled(monitor.template, [negative], [0.5], time=START, by={"g": g}, **unit), name)
        else:
            monitor.add_predictions(name, 0.5, time=START, by={"g": g}, **unit)
            monitor.add_labels(name, negative)

    def delete(name):
        monitor.delete(**{"source" if as_state else "ids": name})

    for mistake, message in [
        ({"g": "A"}, "one slice"),
        ({"negative": "hm"}, "third"),
        ({"unit": [1]}, "unit"),
    ]:
        add("wrong", **mistake)
        with pytest.raises(se.InputError, match=message):
            add("right")
        monitor.delete(ids="right")
        delete("wrong")
        add("right")
        with pytest.raises(se.InputError, match=message):
            add("wrong", **mistake)
        assert overall(monitor)["count"] == 1
        monitor.delete(ids="wrong")
        delete("right")


def test_a_state_that_frees_the_negative_label_still_takes_up_its_slices(create):
    monitor = create(se.BinaryEvaluator(pos_label="spam"), max_slices=1)
    monitor.add_labels("wrong", "hm")
    monitor.delete(ids="wrong")
    monitor.add(filled(monitor.template, ["ham"], [0.5], time=START, by={"g": "a"}))
    with pytest.raises(se.InputError, match="one slice more"):
        monitor.add_predictions("other", 0.5, time=START, by={"g": "b"})


@pytest.mark.parametrize("compacts", [False, True])
def test_a_job_can_run_again_once_its_dates_are_deleted_one_by_one(create, compacts):
    monitor, rows = create(), traffic(300, days=2)
    monitor.add(state_of(monitor, rows), source="job")
    monitor.add(state_of(monitor, rows[::2]), source="job", on_conflict="keep")
    if compacts:
        monitor.compact(START + 9 * DAY)
    monitor.delete(end=START + DAY)
    assert monitor.add(state_of(monitor, rows), source="job")["added"] == 0  # A retry undoes no deletion.
    monitor.delete(start=START + DAY)
    assert monitor.add(state_of(monitor, rows), source="job")["added"] == 300
    assert monitor.status()["conflicts"] == 0
    assert_holds(monitor, rows)


@pytest.mark.parametrize("flags", [[], ["--id", "id"]], ids=["without ids", "with ids"])
def test_a_compacted_file_can_be_read_again_once_its_dates_are_deleted(create, tmp_path, flags):
    monitor, rows = create(), traffic(300, days=3)
    rows.to_csv(path := tmp_path / "rows.csv")
    ingest = ["monitor", "ingest", location_of(monitor), path, "--label", "y", "--score", "p", "--time", "ts"]
    invoke(*ingest, *flags, "--complete")
    for day in (1, 2):
        monitor.compact(START + day * DAY)
    for day in (1, 0):
        with pytest.raises(se.InputError, match="were compacted"):
            monitor.delete(source=path)
        monitor.delete(start=START + day * DAY, end=START + (day + 1) * DAY)
    assert monitor.delete(source=path)["predictions"] == (rows.ts >= START + 2 * DAY).sum()
    invoke(*ingest, *flags, "--complete", "--append")
    assert_holds(monitor, rows)


def two_columns(scores):
    return np.stack([1 - scores, scores], axis=1)


JOBS = {
    "binned": (se.BinaryEvaluator(max_bins=16, at_fpr=[0.1], at_top=[0.1]), lambda scores: scores),
    "intervals": (se.Resampled(se.BinaryEvaluator(max_bins=16), groups=4), lambda scores: scores),
    "compared": (
        se.Compared(se.BinaryEvaluator(max_bins=16), ["a", "b"], groups=4),
        lambda scores: {"a": np.sqrt(scores), "b": scores},
    ),
    "classes": (se.MulticlassEvaluator(2, max_bins=16), two_columns),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_under_another_partitioning_is_a_repeat_and_other_content_is_a_conflict(create, name):
    (template, scores_of), rows = JOBS[name], traffic(2000, days=2)
    monitor = create(template, step="1d")

    def job(rows, partitions):
        parts = (rows.iloc[part] for part in np.array_split(np.arange(len(rows)), partitions))
        return se.merge(
            filled(monitor.template, part.y, scores_of(part.p.to_numpy()), time=part.ts, by={"g": part.g})
            for part in parts
        )

    assert monitor.add(job(rows, 1), "job")["added"] == 2000
    for again in (job(rows.sort_values("p"), 5), job(rows.sample(frac=1, random_state=0), 3)):
        assert monitor.add(again, "job")["duplicates"] == 2000
    one_flipped = rows.assign(y=rows.y ^ (rows.index == 7))
    moved = rows.assign(g=rows.g.where(rows.index > 9, "a"))
    for other in (rows[1:], rows.assign(p=rows.p * 0.999), moved, one_flipped):
        with pytest.raises(se.InputError, match="'job' was added before, with other"):
            monitor.add(job(other, 1), "job")
    assert monitor.add(job(one_flipped, 1), "job", on_conflict="keep")["conflicts"] == 2000
    assert monitor.add(job(one_flipped, 1), "job", on_conflict="replace")["replaced"] == 2000
    expected = job(one_flipped, 1).between(None, None).compute().to_dict()
    assert_close(monitor.between(None, None).compute().to_dict(), expected, 1e-9)


@pytest.mark.filterwarnings("ignore:.*compacted or evicted")
def test_a_consumer_that_replays_from_any_offset_is_never_blocked_and_changes_no_result(create):
    monitor, rows, queue = create(step="1d", ttl=None), traffic(240), []
    for start in range(0, 240, 60):
        part = rows[start : start + 60]
        queue += [("labels", part.assign(y=1 - part.y)), ("predictions", part)]
        queue += [("predictions", part.assign(p=1 - part.p)), ("labels", part)]

    def consume(offset):
        for kind, part in queue[offset:]:
            if kind == "labels":
                monitor.add_labels(part.id, part.y, on_conflict="keep")
            else:
                monitor.add_predictions(part.id, part.p, time=part.ts, by={"g": part.g}, on_conflict="keep")
                yield

    expected = {"count": 240, "roc_auc": roc_auc_score(rows.y, rows.p)}
    list(consume(0))
    for step in (lambda: None, monitor.settle, lambda: monitor.compact(START + 2 * DAY)):
        step()
        for offset in (0, 2, 7, 13):
            for _ in consume(offset):
                assert_close(overall(monitor), expected, 1e-9)
        assert monitor.status()["conflicts"] == 240
    assert_holds(monitor, rows)
