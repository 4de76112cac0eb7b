"""The data in the pages' charts, against independent truth."""

import json
from collections import Counter
from datetime import datetime
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

import streameval as se
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.store.store import Store
from streameval.output.charts import Charts
from streameval.output.results import Results
from streameval.output.vega.svg import to_svg
from tests.checks import filled
from tests.golden.recipes import RECIPES, cook
from tests.monitoring.alerts.days import DAY, START, add_days, new_monitor
from tests.running import run_command

ROW = np.arange(600)
SCORES = np.random.default_rng(0).random(600)
LABELS = (np.random.default_rng(1).random(600) < SCORES).astype(int)
BERLIN = ZoneInfo("Europe/Berlin")
CLOSE = {"abs": 1e-4}  # A chart's positions are rounded.


def charts_of(source):
    """Each chart that suits some results or an accumulator, by title."""
    results = source if isinstance(source, Results) else Results.of(source)
    built = [(chart.title, chart.build()) for chart in Charts(results).gallery()]
    return {title: chart for title, chart in built if chart is not None}


def marks(chart, kind, **style):
    """The rows of the layers that have this kind of mark, and these properties."""
    wanted = {"type": kind, **style}.items()
    rows = [
        row for layer in chart["layer"] if wanted <= layer["mark"].items() for row in layer["data"]["values"]
    ]
    return pd.DataFrame(rows)


def labels(chart, name):
    return [
        "".join(lines)
        for param in chart["params"]
        if param["name"] == f"{name}_labels"
        for lines in param["value"]
    ]


def tooltips(chart):
    return [row["tooltip"] for layer in chart["layer"] for row in layer["data"]["values"] if "tooltip" in row]


def shade(chart, name):
    bands = marks(chart, "rect").query("tooltip == @name")
    return [
        tuple(datetime.fromtimestamp(end, BERLIN) for end in band) for band in bands[["x", "x2"]].to_numpy()
    ]


@pytest.fixture(scope="module")
def binary():
    return charts_of(filled(se.BinaryEvaluator(threshold=0.7), LABELS, SCORES))


def test_the_curves_are_scikit_learns_and_mark_the_threshold(binary):
    fpr, tpr, _ = metrics.roc_curve(LABELS, SCORES, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(LABELS, SCORES)
    (tn, fp), (fn, tp) = metrics.confusion_matrix(LABELS, SCORES >= 0.7)
    for title, curve, dot in [
        ("ROC curve", np.c_[fpr, tpr], [fp / (fp + tn), tp / (tp + fn)]),
        ("Precision and recall", np.c_[recall, precision], [tp / (tp + fn), tp / (tp + fp)]),
    ]:
        drawn = marks(binary[title], "line")[["x", "y"]].to_numpy()
        distances = np.abs(drawn[:, None] - curve).max(axis=2)
        assert distances.min(axis=1).max() < 1e-4  # Each point is on the curve,
        assert distances.min(axis=0).max() < 0.02  # and no part of the curve is missing.
        assert marks(binary[title], "circle", size=110).loc[0, ["x", "y"]].tolist() == pytest.approx(
            dot, **CLOSE
        )
    assert labels(binary["ROC curve"], "series") == [f"AUC {metrics.roc_auc_score(LABELS, SCORES):.3f}"]


def test_the_lines_of_the_thresholds_hold_among_the_few_top_scores():
    random = np.random.default_rng(0)
    scores = random.beta(0.3, 12, 50_000).round(4)
    truth = random.random(50_000) < scores + 0.02
    lines = marks(charts_of(filled(se.BinaryEvaluator(), truth, scores))["Choosing a threshold"], "line")
    precision = lines[lines.series == 0]
    for threshold, tolerance in [(0.1, 0.03), (0.3, 0.03), (0.4, 0.03), (0.5, 1e-4)]:
        drawn = precision.y[precision.x >= threshold].iloc[0]
        assert drawn == pytest.approx(truth[scores >= threshold].mean(), abs=tolerance)


def test_calibration_and_the_histograms_match_their_peers(binary):
    observed, predicted = calibration_curve(LABELS, SCORES, n_bins=15, strategy="quantile")
    dots = marks(binary["Calibration"], "circle")
    assert dots[["x", "y"]].to_numpy() == pytest.approx(np.c_[predicted, observed], **CLOSE)
    for label, bars in marks(binary["Scores"], "line").groupby("series"):
        counts, _ = np.histogram(SCORES[label == LABELS], 40, (SCORES.min(), SCORES.max()))
        assert bars.y.tolist()[:-1] == pytest.approx(counts / counts.sum(), **CLOSE)


def test_the_errors_of_huge_targets_keep_their_distribution():
    chart = charts_of(filled(se.Mean(), 1e9 + SCORES))["Scores"]
    steps = marks(chart, "line")[1:]
    expected = [np.mean(value - 1e9 + 1e-5 >= SCORES) for value in steps.x]
    assert steps.y.tolist() == pytest.approx(expected, abs=0.004)


def test_the_matrix_has_true_classes_in_rows_and_counts_abstentions_against_them():
    truth, predicted = [*"aaaabb"], ["a", "b", "b", None, "b", "b"]
    chart = charts_of(filled(se.ConfusionMatrix(missing="wrong"), truth, predicted))["Confusion matrix"]
    cells = {(row.y, row.x): row.text for row in marks(chart, "text").itertuples()}
    assert cells == {
        (0, 0): ["1", "25.0%"],
        (0, 1): ["2", "50.0%"],
        (1, 0): ["0", "0.0%"],
        (1, 1): ["2", "100.0%"],
    }
    assert "no prediction (1)" in " ".join(chart["title"]["text"])


def test_a_thousand_classes_show_their_commonest_mistakes():
    random = np.random.default_rng(0)
    truth = np.append(np.arange(1000), random.zipf(1.3, 20_000) % 1000)
    predicted = np.where(random.random(len(truth)) < 0.3, (truth + 1) % 1000, truth)
    charts = charts_of(filled(se.ConfusionMatrix(), truth, predicted))
    assert list(charts) == ["Commonest mistakes", "F1 by class"]
    mistakes = Counter(
        f"{one} → {other}" for one, other in zip(truth, predicted, strict=True) if one != other
    )
    bars = marks(charts["Commonest mistakes"], "rule").x2.tolist()
    assert bars == [mistakes[name] for name in labels(charts["Commonest mistakes"], "y")]
    assert bars == [count for _, count in mistakes.most_common(15)]
    f1 = np.sort(metrics.f1_score(truth, predicted, average=None))
    assert marks(charts["F1 by class"], "point").x.tolist() == pytest.approx([*f1[:10], *f1[-10:]], **CLOSE)


def test_a_rankers_axes_fit_its_small_recall():
    random = np.random.default_rng(0)
    relevant, scores = random.random((20, 1000)) < 0.3, random.random((20, 1000))
    chart = charts_of(filled(se.RankingEvaluator(k=10), relevant, scores))["Precision and recall"]
    hits = np.take_along_axis(relevant, np.argsort(-scores), axis=1).cumsum(axis=1)[:, :10]
    recall, precision = (
        (hits / relevant.sum(axis=1)[:, None]).mean(axis=0),
        hits.mean(axis=0) / np.arange(1, 11),
    )
    assert marks(chart, "line")[["x", "y"]].to_numpy() == pytest.approx(np.c_[recall, precision], **CLOSE)
    assert recall.max() < chart["layer"][0]["encoding"]["x"]["scale"]["domain"][1] < 1.5 * recall.max()


@pytest.mark.parametrize(
    ("window", "frequency", "start"),
    [("1d", "D", "2025-03-27"), ("7d", "7D", "2025-03-10"), ("1mo", "MS", "2025-01-01")],
)
def test_the_bands_cover_exactly_their_windows_across_a_change_of_clocks(tmp_path, window, frequency, start):
    edges = pd.date_range(start, periods=7, freq=frequency, tz=BERLIN)
    group = ROW // 100
    with se.Monitor.create(
        tmp_path / "m.db", se.BinaryEvaluator(), step="1d", timezone=BERLIN.key
    ) as monitor:
        monitor.add_predictions(ROW, SCORES, time=edges[group])
        monitor.add_labels(ROW, LABELS, time=edges[group])
        monitor.settle(until=edges[4])
    query = Query(window, reference=(edges[1], edges[3]), key="accuracy")
    chart = charts_of(monitor_results(Store(tmp_path / "m.db"), query))["Accuracy over time"]
    assert (shade(chart, "Reference"), shade(chart, "Provisional")) == (
        [(edges[1], edges[3])],
        [(edges[4], edges[6])],
    )
    points, band = marks(chart, "line"), marks(chart, "area")
    assert points.x.tolist() == [(edges[n].timestamp() + edges[n + 1].timestamp()) / 2 for n in range(6)]
    hits = [int(((SCORES >= 0.5) == LABELS)[group == n].sum()) for n in range(6)]
    assert points.y.tolist() == pytest.approx(np.divide(hits, 100), **CLOSE)
    wilson = [stats.binomtest(count, 100).proportion_ci(method="wilson") for count in hits]
    assert band[["y", "y2"]].to_numpy() == pytest.approx(np.array(wilson), **CLOSE)


def test_times_are_labelled_in_the_evaluations_zone_when_an_hour_repeats():
    start = datetime(2025, 10, 26, tzinfo=BERLIN).timestamp()
    windows = se.Windowed(se.Mean(), "1h", None, timezone=BERLIN.key)
    windows.update(np.arange(6.0), time=start + 3600 * np.arange(6))
    chart = charts_of(windows)["Mean score over time"]
    ticks = chart["layer"][0]["encoding"]["x"]["axis"]["values"]
    assert labels(chart, "x") == ["00:00Oct 26", "01:00", "02:00", "03:00", "04:00", "05:00"]
    assert [(tick - start) / 3600 for tick in ticks] == [0, 1, 2, 4, 5, 6]
    assert marks(chart, "line").path.tolist() == [0] * 6
    assert [text[:21] for text in tooltips(chart)[2:4]] == ["2025-10-26 02:00 CEST", "2025-10-26 02:00 CET "]


def test_a_year_by_the_hour_is_small_and_keeps_its_worst_hour_and_its_outage():
    hours = np.r_[0:3000, 3500:8760]
    windows = se.Windowed(se.BinaryEvaluator(), "1h", None)
    windows.update(np.ones(len(hours)), np.where(hours == 5001, 0.1, 0.9), time=1735689600 + 3600 * hours)
    results = Results.of(windows, key="accuracy")
    accuracy, _, rows = (chart.build() for chart in Charts(results).over_time())
    assert max(len(json.dumps(chart)) for chart in (accuracy, rows)) < 50_000
    assert sorted(marks(accuracy, "area").y)[:2] == [0, 1]
    assert sum("Lowest: 0 (2025-07-28 09:00 UTC)" in text for text in tooltips(accuracy)) == 1
    assert marks(accuracy, "line").path.nunique() == 2
    assert set(marks(rows, "line").y) == {0, 1}


def test_a_weak_slice_is_shown_and_linked_among_thousands():
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(3000), [3000] + [40] * 99 + [1] * 2900)
    truth, is_right = random.random((2, len(user))) < [np.full(len(user), 0.5), np.where(user, 0.8, 0.75)]
    slices = se.Sliced(se.BinaryEvaluator(), max_slices=3000)
    slices.update(truth, (truth == is_right) * 1.0, by={"user": user})
    results = Results.of(slices, key="accuracy", findings=se.weak_slices(slices, "accuracy"))
    charts = Charts(results, lambda key: f"?user={key[1]}")
    accuracy = pd.Series(is_right).groupby(user).mean()[:100]
    expected = sorted([*accuracy.nsmallest(10), *accuracy.nlargest(10), accuracy[0]])
    for chart in (charts.of_finding(results.findings[0]).build(), charts.by_slice()[0].build()):
        assert sorted(marks(chart, "point").x) == pytest.approx(expected, **CLOSE)
        (row,) = marks(chart, "point", shape="diamond").y.astype(int)
        assert (labels(chart, "y")[row], marks(chart, "rect").href[row]) == ("user = 0", "?user=0")
        assert "2,900 slices smaller than 30" in " ".join(chart["title"]["text"])


def test_a_comparison_draws_each_model_and_the_difference():
    frame = pd.DataFrame(
        {"y": LABELS, "old": SCORES.round(), "new": SCORES, "g": ROW % 2, "t": ROW // 200 * DAY}
    )
    results = se.compare(frame, label="y", score=["old", "new"], by="g", time="t", window="1d")
    charts = charts_of(results)

    def auc(by, model):
        return np.array([metrics.roc_auc_score(rows.y, rows[model]) for _, rows in frame.groupby(by)])

    lines = marks(charts["ROC AUC over time"], "line")
    assert lines.y.tolist() == pytest.approx([*auc("t", "old"), *auc("t", "new")], **CLOSE)
    line = marks(charts["new minus old: ROC AUC over time"], "line")
    assert line.y.tolist() == pytest.approx(auc("t", "new") - auc("t", "old"), **CLOSE)
    dots = marks(charts["new minus old: ROC AUC by slice"], "point")
    assert dots.x.tolist() == pytest.approx(sorted(auc("g", "new") - auc("g", "old")), **CLOSE)
    difference, interval = results.difference(), marks(charts["new minus old"], "rule", strokeWidth=2).iloc[0]
    assert interval.x / interval.x2 == pytest.approx(difference.low / difference.high, **CLOSE)


def test_each_member_of_a_collection_has_its_charts():
    windows = se.Windowed(se.Collection({"spam": se.BinaryEvaluator(), "cost": se.Mean()}), "1d", None)
    windows.update({"spam": (LABELS, SCORES), "cost": SCORES}, time=ROW // 300 * DAY)
    charts = charts_of(windows)
    assert {"ROC AUC of spam over time", "spam: ROC curve", "cost: Scores"} <= set(charts)
    means = marks(charts["Mean score of cost over time"], "line").y.tolist()
    assert means == pytest.approx(SCORES.reshape(2, 300).mean(axis=1), **CLOSE)


def test_drift_has_intervals_and_holds_each_slice_to_its_own_reference(tmp_path, monkeypatch):
    frame = pd.DataFrame({"y": LABELS, "p": np.where(ROW % 2, SCORES, SCORES[::-1]), "g": ROW % 2})
    frame.to_csv(path := tmp_path / "rows.csv")
    pages = []
    monkeypatch.setattr(Results, "to_html", lambda results, path: pages.append(results))
    run_command(
        "drift",
        str(path),
        str(path),
        *["--label", "y", "--score", "p", "--by", "g", "--html"],
        str(tmp_path / "page.html"),
    )
    charts = charts_of(pages[0])
    chart = charts["ROC AUC (estimated) by slice"]
    expected = [metrics.roc_auc_score(rows.y, rows.p) for _, rows in frame.groupby("g")]
    assert labels(chart, "y") == ["g = 0", "g = 1"]
    assert marks(chart, "point", size=110).x.tolist() == pytest.approx(expected, **CLOSE)
    for with_intervals in (chart, charts["Population stability index by slice"]):
        assert len(marks(with_intervals, "rule", strokeWidth=2)) == 2


def test_a_stalled_feed_is_drawn_as_its_count_over_time(tmp_path):
    with new_monitor(tmp_path / "m.db") as monitor:
        add_days(monitor, range(10), count=200)
        add_days(monitor, range(10, 13), count=200, labelled=0)
    results = monitor_results(Store(tmp_path / "m.db"), Query("1d", reference="7d", end=START + 13 * DAY))
    (finding,) = (finding for finding in results.findings if finding.kind == "labels_stalled")
    chart = Charts(results).of_finding(finding).build()
    assert marks(chart, "rect", opacity=0.75).y.tolist() == [200] * 10 + [0] * 3
    assert shade(chart, "Finding")[0][0].timestamp() == pytest.approx(finding.start.timestamp(), abs=60)


HOSTILE = [
    "</svg><script>alert(1)</script>",
    "\"'); datum.a[0].b \\ ${x}",
    "__proto__",
    "constructor",
    "a\x1b\x00\n\u202e\ud800",
    "猫と犬 مرحبا",
    "long_" * 400,
]


def charts_with_names(names):
    """The charts of classes, slices, models and members that have these names."""
    classes = se.Sliced(se.MulticlassEvaluator(names))
    classes.update(names, np.eye(len(names)), by={names[1]: names})
    models = se.Windowed(se.Compared(se.BinaryEvaluator(), names[:2]), "1d", None)
    models.update(LABELS, dict.fromkeys(names[:2], SCORES), time=ROW * 300)
    members = se.Windowed(se.Collection({names[1]: se.Mean()}), "1d", None)
    members.update({names[1]: SCORES}, time=ROW * 300)
    return [chart for source in (classes, models, members) for chart in charts_of(source).values()]


def code_in(value, name=""):
    """Every string of a specification that Vega would parse."""
    if isinstance(value, dict):
        return [text for key, inner in value.items() for text in code_in(inner, key)]
    if isinstance(value, list):
        return [text for inner in value for text in code_in(inner, name)]
    return [value] if name in {"expr", "labelExpr", "signal", "field", "format", "name"} else []


def test_users_text_stays_text():
    hostile = charts_with_names(HOSTILE)
    assert set(code_in(hostile)) <= set(code_in(charts_with_names([*"abcdefg"])))
    tags, texts = set(), set()
    for chart in hostile:
        assert len(json.dumps(chart)) < 60_000
        for element in ElementTree.fromstring(to_svg(chart)).iter():
            tags.add(element.tag)
            texts.update((element.text or "").splitlines())
    assert tags <= {"svg", "g", "path", "line", "rect", "text", "tspan", "title"}
    assert {*HOSTILE[:4], r"a\x1b\x00\n\u202e\ud800", HOSTILE[5]} <= texts


def test_a_long_name_is_whole_in_a_legend_that_lies_outside_the_data():
    names = [f"boosted_trees_depth12_lr0.05_{version}_tuned_on_the_data_of_march_2026" for version in "ab"]
    models = filled(se.Compared(se.BinaryEvaluator(), names), LABELS, dict.fromkeys(names, SCORES))
    chart = charts_of(models)["Calibration"]
    assert labels(chart, "series") == names
    svg = ElementTree.fromstring(to_svg(chart))
    legend = next(group for group in svg.iter("g") if "role-legend" in group.get("class", "").split())
    assert float(legend[0].get("transform").split(",")[1].rstrip(")")) > chart["height"]
    assert (svg.get("role"), svg.get("width")) == ("img", "360")


@pytest.mark.parametrize("name", RECIPES)
def test_every_accumulators_charts_are_small_strict_json_with_tooltips(name):
    for chart in charts_of(cook(name)).values():
        assert len(json.dumps(chart, allow_nan=False)) < 100_000
        assert tooltips(chart) or len(chart["layer"]) == 1


@pytest.mark.parametrize("scores", [[], [7.0], [np.inf, -np.inf], [1e308, -1e308, 0, 1e-320]], ids=str)
def test_few_and_extreme_rows_still_draw(scores):
    rows = np.arange(len(scores))
    windows = se.Windowed(se.Sliced(se.BinaryEvaluator(score_type="logit")), "1d", None)
    windows.update(rows % 2, scores, by={"row": rows}, time=rows * DAY)
    charts = [
        *charts_of(windows).values(),
        *charts_of(filled(se.Mean(), np.clip(scores, -1e100, 1e100))).values(),
    ]
    assert len(charts) >= 7
    assert not any("NaN" in to_svg(json.loads(json.dumps(chart, allow_nan=False))) for chart in charts)
