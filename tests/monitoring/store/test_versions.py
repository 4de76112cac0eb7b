"""Versions of a model, their comparison, and the view `scored_rows`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import streameval as se
from tests.checks import assert_close, filled
from tests.monitoring.store.traffic import DAY, START, label, location_of, query, traffic
from tests.running import invoke

CLASSES = ["cat", "dog", "emu"]


def shadowed(count=600):
    """Return rows with weights, units, and the scores `q` of a worse version."""
    rows, random = traffic(count), np.random.default_rng(1)
    return rows.assign(
        q=(rows.p + 2 * random.random(count)) / 3, w=random.integers(1, 5, count) / 2, u=rows.index // 4
    )


def with_classes(rows):
    """Return the rows with three classes, and the scores of two versions."""
    random = np.random.default_rng(2)
    labels = random.integers(0, 3, len(rows))
    scores = [random.random((len(rows), 3)) + skill * np.eye(3)[labels] for skill in (0.6, 0.1)]
    return rows.assign(y=np.array(CLASSES)[labels]), *(each / each.sum(1, keepdims=True) for each in scores)


def send(monitor, rows, scores, version, **named):
    monitor.add_predictions(rows.id, scores, time=rows.ts, by={"g": rows.g}, model_version=version, **named)


def assert_same_comparison(found, overall, slices, key):
    for ours, theirs in [(found.overall, overall), *((found.slices["g", g], slices["g", g]) for g in "ab")]:
        assert_close(ours.to_dict(), theirs.to_dict(), 1e-9)
        assert vars(ours.difference(key)) == pytest.approx(vars(theirs.difference(key)))


def test_versions_share_labels_and_reads_take_the_first(create):
    monitor, rows = create(), shadowed()
    send(monitor, rows, rows.p, "v2")
    label(monitor, rows)
    send(monitor, rows[::2], rows.q[::2], "v1")
    assert monitor.model_versions == ["v2", "v1"]
    for version, part, scores in [(None, rows, rows.p), ("v1", rows[::2], rows.q[::2])]:
        report = monitor.between(None, None, model_version=version).compute().overall
        assert_close(report, {"count": len(part), "roc_auc": roc_auc_score(part.y, scores)}, 1e-9)
        assert monitor.status(model_version=version)["joined"] == len(part)
    with pytest.raises(se.InputError, match=r"no model version 'v3'.\nIt has 'v2'"):
        monitor.compare("v1", "v3")
    with pytest.raises(se.InputError, match="with itself"):
        monitor.compare("v1", "v1")
    with pytest.raises(se.InputError, match="needs two versions"):
        monitor.compare("v1")


@pytest.mark.parametrize("baseline", ["p", "q"])
def test_a_comparison_is_of_the_labelled_ids_that_both_versions_scored(create, baseline):
    monitor, rows = create(se.Resampled(se.BinaryEvaluator())), shadowed()
    for version, part in [("p", rows[50:]), ("q", rows[rows.index % 3 > 0])]:
        send(monitor, part, part[version], version, sample_weight=part.w, unit=part.u)
        send(monitor, part.assign(ts=part.ts + DAY), 1 - part[version], version, unit=part.u)  # Retries.
    label(monitor, rows[:550])
    paired, names = rows[50:550].query("index % 3 > 0"), [baseline, *({"p", "q"} - {baseline})]
    for start, part in [(None, paired), (START + 2 * DAY, paired[paired.ts >= START + 2 * DAY])]:
        expected = se.compare(part.astype({"u": str}), label="y", score=names, weight="w", unit="u", by="g")
        found = monitor.compare(*names, start=start)
        assert_same_comparison(found, expected.overall, expected.slices, "roc_auc")
        old, new = (roc_auc_score(part.y, part[name], sample_weight=part.w) for name in names)
        assert found.overall.difference("roc_auc").value == pytest.approx(new - old)


def test_versions_with_many_classes_are_compared(create):
    monitor, (rows, old, new) = create(se.MulticlassEvaluator(CLASSES)), with_classes(shadowed())
    send(monitor, rows, old, "v1")
    send(monitor, rows[100:], new[100:], "v2")
    label(monitor, rows)
    expected = filled(
        se.Sliced(se.Compared(se.MulticlassEvaluator(CLASSES), ["v1", "v2"])),
        *(rows.y[100:], {"v1": old[100:], "v2": new[100:]}),
        by={"g": rows.g[100:]},
    ).compute()
    found = monitor.compare("v1", "v2")
    assert_same_comparison(found, expected.overall, expected, "log_loss")
    assert found.overall.difference("log_loss").verdict == "worse"


def test_compacted_rows_are_left_out_of_a_comparison_with_a_note(create):
    monitor, rows = create(by=None), shadowed()
    for version in "pq":
        monitor.add_predictions(rows.id, rows[version], time=rows.ts, model_version=version)
    label(monitor, rows)
    monitor.compact(START + 2 * DAY)
    found = monitor.compare("p", "q")
    assert found.overall["q"]["count"] == (rows.ts >= START + 2 * DAY).sum()
    assert "from 2025-01-01 through 2025-01-02 were compacted" in " ".join(str(found).split())
    for version in "pq":
        report = monitor.between(None, None, model_version=version).compute().overall
        assert_close(report, {"count": 600, "roc_auc": roc_auc_score(rows.y, rows[version])}, 1e-9)


def test_the_command_compares_and_gates(create, tmp_path):
    monitor, rows = create(), shadowed()
    for version in "pq":
        send(monitor, rows, rows[version], version)
    send(monitor, rows.assign(id="other " + rows.id), rows.p, "apart")
    label(monitor, rows)
    rows.to_csv(table := tmp_path / "rows.csv")
    command = "monitor", "compare", location_of(monitor)
    found = json.loads(invoke(*command, "q", "p", "--json", "--html", tmp_path / "page.html").stdout)
    flags = "--label", "y", "--score", "q", "p", "--by", "g", "--json"
    expected = json.loads(invoke("compare", table, *flags).stdout)
    ours, theirs = (pd.json_normalize(each).select_dtypes("number").iloc[0] for each in (found, expected))
    assert len(theirs) > 50
    assert_close(ours, theirs.to_dict(), 1e-6)
    page = (tmp_path / "page.html").read_text()
    assert ("better" in page, "hunter2" in page) == (True, False)
    assert "only settled rows" in invoke(*command, "q", "p", "--require", "delta_roc_auc>0", status=1).stderr
    monitor.settle(until=rows.ts.max() + 86_400)
    for versions, status in [("q p", 0), ("p q", 1)]:
        invoke(*command, *versions.split(), "--require", "delta_roc_auc>0", status=status)
    assert "have no labelled id in common" in invoke(*command, "q", "apart", status=2).stderr


def assert_view_gives_the_report(monitor, classes=None):
    view = query(monitor, "SELECT * FROM scored_rows WHERE label IS NOT NULL")
    assert {*view.model_version} == {*monitor.model_versions}
    for version, rows in view.groupby("model_version"):
        result = monitor.between(None, None, model_version=version).compute()
        slices = rows.groupby(rows.slices.map(lambda text: json.loads(text)["g"]))
        for report, part in [(result.overall, rows), *((result["g", name], part) for name, part in slices)]:
            scores = np.array([*map(json.loads, part.scores)]) if classes else part.score
            loss = log_loss(part.label, scores, sample_weight=part.weight)
            assert_close(report, {"count": len(part), "weight": part.weight.sum(), "log_loss": loss}, 1e-9)
    return view


@pytest.mark.parametrize("default_label", [None, 0])
def test_the_view_gives_the_values_of_the_report(create, tmp_path, default_label):
    template = se.BinaryEvaluator(ignore_label=-1, missing="skip")
    monitor, rows = create(template, ttl="6h", default_label=default_label), shadowed()
    rows.loc[::10, "y"], rows.loc[::13, "p"] = -1, np.nan
    by_id = rows[:400]
    for version, scores in [("default", by_id.p), ("v2", by_id.q)]:
        send(monitor, by_id, scores, version, sample_weight=by_id.w)
    send(monitor, by_id.assign(ts=by_id.ts + 60), by_id.q, "v2")
    label(monitor, by_id[20:])
    rows[400:].to_csv(table := tmp_path / "rows.csv")
    flags = ["--label", "y", "--score", "p", "--time", "ts", "--weight", "w", "--complete"]
    invoke("monitor", "ingest", location_of(monitor), table, *flags)
    view = assert_view_gives_the_report(monitor)
    has_label = (rows.index >= 400) | (rows.index >= 20) & (rows.lts <= (rows.ts // 21_600 + 2) * 21_600)
    labels = rows.y.where(has_label, default_label)
    counted = rows[labels.isin([0, 1]) & rows.p.notna()]
    assert sorted(view.time[view.model_version == "default"]) == counted.ts.tolist()


def test_the_view_gives_the_values_of_the_report_for_many_classes(create):
    monitor, (rows, old, new) = create(se.MulticlassEvaluator(CLASSES)), with_classes(shadowed())
    send(monitor, rows, old, "v1", sample_weight=rows.w)
    send(monitor, rows[::2], new[::2], "v2")
    label(monitor, rows[100:])
    assert len(assert_view_gives_the_report(monitor, CLASSES)) == 500 + 250
