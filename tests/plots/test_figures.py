import io
from datetime import UTC, datetime

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

import streameval as se
from streameval import plots
from tests.checks import filled

ROW = np.arange(600)
SCORES = np.random.default_rng(0).random(600)
LABELS = (np.random.default_rng(1).random(600) < SCORES).astype(int)
BINARY = filled(se.BinaryEvaluator(), LABELS, SCORES)


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


def svg_of(ax):
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(stream := io.StringIO(), format="svg")
    return stream.getvalue()


def monitored(template=None, labels=LABELS, scores=SCORES, by=ROW % 3):
    monitor = se.Windowed(se.Sliced(template or se.BinaryEvaluator()), "1d", None)
    monitor.update(
        labels, scores, by={"c": by}, time=86400 * np.array([0, 1, 5])[np.arange(len(by)) // 7 % 3]
    )
    return monitor


def test_models_overlay(ax):
    assert plots.roc(BINARY, ax=ax, label="new") is ax
    plots.roc(filled(se.ScoreBuffer(), LABELS, -SCORES), ax=ax, label="old")
    auc = metrics.roc_auc_score(LABELS, SCORES)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        f"new (AUC {auc:.3f})",
        "threshold 0.5",
        f"old (AUC {1 - auc:.3f})",
    ]
    np.testing.assert_allclose(
        ax.lines[0].get_data(), metrics.roc_curve(LABELS, SCORES, drop_intermediate=False)[:2]
    )


def test_without_axes_it_makes_them():
    mpl.use("agg")
    assert plots.pr(BINARY) is pyplot.gca()
    pyplot.close()


def test_the_area_under_the_drawn_steps_is_the_average_precision(ax):
    recall, precision = plots.pr(BINARY, ax).lines[0].get_path().vertices.T
    area = -(np.diff(recall) * precision[1:]).sum()
    assert area == pytest.approx(metrics.average_precision_score(LABELS, SCORES))


def test_thresholds_show_the_metrics_at_each(ax):
    lines = plots.thresholds(BINARY, ax).lines
    for line, metric in zip(
        lines, [metrics.precision_score, metrics.recall_score, metrics.f1_score], strict=False
    ):
        cut, value = line.get_xydata()[400]
        assert value == pytest.approx(metric(LABELS, cut <= SCORES))


def test_calibration_is_scikit_learns(ax):
    expected = calibration_curve(LABELS, SCORES, n_bins=15, strategy="uniform")
    np.testing.assert_allclose(plots.calibration(BINARY, ax).lines[0].get_data(), expected[::-1])


def test_scores_are_each_classs_histogram(ax):
    for label, bars in enumerate(plots.scores(BINARY, ax).patches):
        shares, edges, _ = bars.get_data()
        of_class = SCORES[label == LABELS]
        np.testing.assert_allclose(shares, np.histogram(of_class, edges)[0] / len(of_class))


def test_the_matrix_has_true_classes_in_rows(ax):
    plots.confusion_matrix(filled(se.ConfusionMatrix(), ["a", "a", "a", "b"], ["a", "b", "b", "b"]), ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "1",
        (1, 0): "2",
        (0, 1): "0",
        (1, 1): "1",
    }


def test_a_line_over_time_breaks_where_no_rows_came(ax):
    starts, values = plots.over_time(monitored(), ax).lines[0].get_data()
    expected = [metrics.roc_auc_score(LABELS[n == ROW // 7 % 3], SCORES[n == ROW // 7 % 3]) for n in range(3)]
    np.testing.assert_allclose(values, np.insert(expected, 2, np.nan))
    assert dates.num2date(starts[-1]) == datetime(1970, 1, 6, tzinfo=UTC)


def test_slices_are_in_order_of_their_value(ax):
    values, names = plots.by_slice(monitored(), ax, key="log_loss").lines[0].get_data()
    expected = sorted((metrics.log_loss(LABELS[n::3], SCORES[n::3]), f"c = {n}") for n in range(3))
    assert (list(values), list(names)) == (
        pytest.approx([pair[0] for pair in expected]),
        [pair[1] for pair in expected],
    )


@pytest.mark.parametrize("plot", [plots.roc, plots.pr, plots.confusion_matrix, plots.by_slice])
def test_a_thousand_classes_or_slices_stay_legible(ax, plot):
    rows = np.arange(4000)
    if plot is plots.by_slice:
        source = monitored(labels=rows // 1000 % 2, scores=np.resize(SCORES, 4000), by=rows % 1000)
    else:
        logits = np.random.default_rng(0).normal(size=(4000, 1000))
        source = filled(se.MulticlassEvaluator(1000, score_type="logit"), rows % 1000, logits)
    plot(source, ax).figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert (len(ax.lines) < 70, "of 1,000" in ax.get_title()) == (True, True)


@pytest.mark.parametrize("plot", [plots.roc, plots.confusion_matrix])
def test_labels_stay_text(ax, plot):
    names = [r"$\bad{$", "_hidden", "a\x1b\n"]
    svg = svg_of(plot(filled(se.MulticlassEvaluator(names), names, np.eye(3)), ax))
    assert [name in svg for name in (r"$\bad{$", "_hidden", r"a\x1b\n")] == [True] * 3


@pytest.mark.parametrize(
    "name", [name for name in plots.__all__ if name not in ("differences", "cumulative")]
)
@pytest.mark.parametrize("scores", [[], [7.0], [np.inf, -np.inf], [1e308, -1e308, 0, 1e-320]], ids=str)
def test_few_and_extreme_rows_still_draw(ax, name, scores):
    rows = np.arange(len(scores))
    getattr(plots, name)(monitored(se.BinaryEvaluator(score_type="logit"), rows % 2, scores, rows), ax)
    assert ax.get_title().partition("\n")[0] in svg_of(ax)


@pytest.mark.parametrize("values", [[], [7.0], [1e100, -1e100, 0], [0, 1e-320, 1e-320, 1e100]], ids=str)
def test_few_and_extreme_values_still_draw(ax, values):
    assert "Scores" in svg_of(plots.cumulative(filled(se.Mean(), values), ax))


@pytest.mark.parametrize("name", [name for name in plots.__all__ if name != "differences"])
@pytest.mark.parametrize("source", [se.LogLoss(), BINARY.compute()], ids=["LogLoss", "Report"])
def test_the_wrong_kind_is_refused(name, source):
    with pytest.raises(se.InputError, match=f"cannot be drawn from a {type(source).__name__}"):
        getattr(plots, name)(source)


def test_a_comparison_draws_its_differences_and_both_models_curves():
    pair = se.Compared(se.BinaryEvaluator(), ["old", "$new"])
    monitor = monitored(pair, scores={"old": SCORES.round(), "$new": SCORES})
    pair.update(LABELS, {"old": SCORES.round(), "$new": SCORES})
    found = pair.compute().difference()
    ax = plots.differences(monitor, Figure().add_subplot(), keys=["roc_auc"])
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [found.low, found.high])
    assert "(lower is better)" in svg_of(plots.differences(pair, Figure().add_subplot()))
    ax = plots.roc(pair, Figure().add_subplot())
    assert [text.get_text().split()[0] for text in ax.get_legend().get_texts()[::2]] == ["old", r"\$new"]
    for plot in (plots.by_slice, plots.over_time):
        assert "Difference in ROC AUC" in svg_of(plot(monitor, Figure().add_subplot()))
    with pytest.raises(se.InputError, match="Pass a Compared"):
        plots.differences(BINARY)


def test_slices_show_their_intervals(ax):
    monitor = monitored(se.Resampled(se.BinaryEvaluator()))
    expected = [
        se.Resampled(se.BinaryEvaluator()).step(LABELS[at::3], SCORES[at::3]).intervals["roc_auc"]
        for at in range(3)
    ]
    drawn = [tuple(segment[:, 0]) for segment in plots.by_slice(monitor, ax).collections[0].get_segments()]
    np.testing.assert_allclose(sorted(drawn), sorted(expected))
    assert plots.calibration(monitor, Figure().add_subplot()).lines


@pytest.mark.parametrize("plot", [plots.roc, plots.pr, plots.calibration, plots.thresholds])
def test_long_names_are_whole_in_a_legend_that_covers_nothing(ax, plot):
    names = [f"boosted_trees_depth12_lr0.05_{version}_tuned_on_the_data_of_march_2026" for version in "ab"]
    models = filled(se.Compared(se.BinaryEvaluator(), names), LABELS, dict.fromkeys(names, SCORES))
    plot(models, ax).figure.draw_without_rendering()
    entries = "".join(text.get_text() for text in ax.get_legend().texts).replace("\n", "")
    assert [name in entries for name in names] == [True, True]
    legend = ax.get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 <= ax.xaxis.label.get_window_extent().y0
    assert 0 <= legend.x0 < legend.x1 <= ax.figure.bbox.x1


def test_a_dot_marks_the_threshold(ax):
    plots.pr(filled(se.BinaryEvaluator(threshold=0.7), LABELS, SCORES), ax)
    expected = metrics.recall_score(LABELS, SCORES >= 0.7), metrics.precision_score(LABELS, SCORES >= 0.7)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [expected])


def test_a_rankers_axes_fit_its_small_recall(ax):
    plots.pr(filled(se.RankingEvaluator(k=10), LABELS[None], SCORES[None]), ax)
    recall = LABELS[np.argsort(-SCORES)[:10]].sum() / LABELS.sum()
    assert recall == pytest.approx(ax.lines[0].get_xdata()[-1])
    assert recall < ax.get_xlim()[1] < 1.5 * recall
