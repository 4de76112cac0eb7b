"""Independent, unweighted rows get Wilson's interval and McNemar's exact test, however few they are."""

import numpy as np
import pytest
from scipy import stats

import streameval as se
from streameval._tuning import TUNING
from streameval.formulas.significance import mcnemar_interval, mcnemar_p
from tests.checks import filled


def scores_for(labels, is_right):
    return np.where(labels == is_right, 0.9, 0.1)


def pair(wins, losses, rows=200, template=None, output=scores_for, **named):
    """Compare a new model that alone gets `wins` rows right with an old one that alone gets `losses`."""
    row = np.arange(rows)
    labels, both_wrong = row % 2 == 0, row >= 0.9 * rows
    old, new = (row >= wins) & ~both_wrong, ((row < wins) | (row >= wins + losses)) & ~both_wrong
    outputs = {"old": output(labels, old), "new": output(labels, new)}
    return filled(se.Compared(template or se.BinaryEvaluator(), ["old", "new"]), labels, outputs, **named)


@pytest.mark.parametrize("rows", [20, 50, 200])
def test_rates_have_wilsons_interval_and_its_coverage(rows):
    labels, ends = np.arange(rows) % 2 == 0, []
    for hits in range(rows + 1):
        batch = labels, scores_for(labels, np.arange(rows) < hits)
        ends.append(filled(se.BinaryEvaluator(), *batch).confidence_interval("accuracy"))
        if hits in (0, rows // 2, rows - 1, rows):
            expected = stats.binomtest(hits, rows).proportion_ci(method="wilson")
            assert se.Resampled(se.BinaryEvaluator()).step(*batch).intervals["accuracy"] == ends[-1]
            assert ends[-1] == pytest.approx(tuple(expected), abs=1e-12)
    (low, high), truths = np.transpose(ends), np.linspace(0.5, 0.99, 50)[:, None]
    coverage = (stats.binom.pmf(range(rows + 1), rows, truths) * ((low <= truths) & (truths <= high))).sum(1)
    assert 0.93 < coverage.mean() < 0.98


@pytest.mark.parametrize(
    ("template", "truth", "output"),
    [
        (se.ConfusionMatrix(), np.arange(30) % 3, np.arange(30) % 3),
        (se.MulticlassEvaluator(3), np.arange(30) % 3, np.eye(3)[np.arange(30) % 3]),
    ],
)
def test_a_perfect_accuracy_of_many_classes_has_wilsons_interval(template, truth, output):
    expected = stats.binomtest(30, 30).proportion_ci(method="wilson")
    assert se.Resampled(template).step(truth, output).intervals["accuracy"] == pytest.approx(tuple(expected))


def test_a_unit_with_one_row_is_an_independent_row():
    labels = np.arange(200) % 2 == 0
    batch = labels, scores_for(labels, np.arange(200) > 3)
    plain, single, double = (
        se.Resampled(se.BinaryEvaluator()).step(*batch, unit=unit).intervals["accuracy"]
        for unit in (None, np.arange(200), np.arange(200) // 2)
    )
    assert plain == single != double


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("named", [{}, {"unit": np.arange(200)}], ids=["rows", "units"])
@pytest.mark.parametrize(
    ("wins", "losses", "verdict"), [(5, 0, "unclear"), (6, 0, "better"), (3, 14, "worse")]
)
def test_a_difference_in_accuracy_has_mcnemars_exact_p(wins, losses, verdict, named, is_kept, monkeypatch):
    monkeypatch.setattr(TUNING, "max_kept_scores", 1000 * is_kept)
    saved = pair(wins, losses, **named).to_bytes()
    difference = se.from_bytes(saved).compute().difference("accuracy")
    assert difference.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert difference.verdict == verdict
    assert difference.low < (wins - losses) / 200 < difference.high


@pytest.mark.parametrize(
    ("template", "output"),
    [
        (se.ConfusionMatrix(), lambda labels, is_right: labels == is_right),
        (se.MulticlassEvaluator(3), lambda labels, is_right: np.eye(3)[np.where(is_right, labels, 2)]),
    ],
)
def test_mcnemars_test_serves_labels_and_many_classes(template, output):
    assert pair(5, 0, 200, template, output).compute().difference("accuracy").p_value == pytest.approx(1 / 16)


def test_other_keys_are_no_surer_than_the_rows_that_differ_allow():
    result = pair(5, 0).compute()  # Three of the five rows are positive.
    assert result.difference("recall").p_value == pytest.approx(1 / 4)
    assert result.difference("fpr").p_value == pytest.approx(1 / 2)
    assert min(result.difference(key).p_value for key in ("f1", "mcc", "precision")) >= 1 / 16 - 1e-9
    assert pair(30, 0).compute().difference("f1").verdict == "better"


def test_rows_that_share_a_unit_are_not_counted_as_independent():
    difference = pair(12, 0, unit=np.arange(200) // 12).compute().difference("accuracy")
    assert (difference.verdict, pair(12, 0).compute().difference("accuracy").verdict) == ("unclear", "better")


@pytest.mark.parametrize("rows", [20, 50])
@pytest.mark.parametrize("chances", [(0.02, 0.02), (0.2, 0.2), (0.1, 0.01), (0.4, 0.1)])
def test_mcnemars_interval_covers_the_truth_and_agrees_with_its_p(rows, chances):
    missed = 0
    for wins in range(rows + 1):
        for losses in range(wins == 0, rows + 1 - wins):
            low, high = mcnemar_interval(wins, losses, rows, 0.05)
            assert (low > 0 or high < 0) == (mcnemar_p(wins, losses) < 0.05)
            if not low <= chances[0] - chances[1] <= high:
                counts = [wins, losses, rows - wins - losses]
                missed += stats.multinomial.pmf(counts, rows, [*chances, 1 - sum(chances)])
    assert missed < 0.05


@pytest.mark.parametrize(
    ("rows", "broken", "verdict"),
    [
        (200, "inverted", "worse"),
        (200, "constant", "worse"),
        (16, "inverted", "worse"),
        (6, "constant", "unclear"),
    ],
)
def test_a_perfect_model_that_breaks_is_worse_though_nothing_varies(rows, broken, verdict):
    labels = np.arange(rows) % 2 == 0
    new = {"inverted": scores_for(labels, False), "constant": np.full(rows, 0.3)}[broken]
    result = se.Compared(se.BinaryEvaluator(), ["old", "new"]).step(
        labels, {"old": scores_for(labels, True), "new": new}
    )
    found = result.difference("roc_auc")
    assert (found.verdict, found.p_value < 0.05) == (verdict, verdict == "worse")
    assert found.low <= found.value < found.high


def test_the_note_on_too_few_rows_exempts_only_keys_that_have_an_interval():
    report = filled(se.Resampled(se.BinaryEvaluator()), [0, 0, 0], [0.1, 0.2, 0.3]).compute()
    count = sum(np.isfinite(interval).all() for interval in report.intervals.values())
    (note,) = (note for note in report.notes if note.startswith("There are no intervals"))
    assert "precision" not in note
    assert f"and {count - 4} more" in note
    assert "except" not in " ".join(filled(se.Resampled(se.Mean()), [0.3]).compute().notes)
