import json
import pickle
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import streameval as se
from tests.statistics.findings.fraud import DAY, DEAD, fraud
from tests.statistics.findings.worlds import assert_rare, daily, rows_of, trials

HOSTILE = "<b>\x1b[31m"


def with_days(live, days, seed=0, first=0):
    """Each day maps slices to their arguments of `rows_of`."""
    random = np.random.default_rng(seed)
    for day, slices in enumerate(days, first):
        for name, arguments in slices.items():
            by = name if isinstance(name, tuple) else (name,)
            live.update(*rows_of(random, *arguments), time=day * DAY, by=dict(zip("gh", by, strict=False)))
    return live


def broken(live=None):
    """Slice b is noise on the fourth day."""
    healthy = {"a": (4000,), HOSTILE: (1000,)}
    return with_days(daily() if live is None else live, [healthy] * 3 + [healthy | {HOSTILE: (1000, 0.3, 0)}])


def places(findings):
    return [(finding.column, finding.value) for finding in findings]


@pytest.mark.parametrize("seed", range(max(trials(1) // 6, 1)))
def test_a_dead_segment_is_the_first_finding_within_two_days_with_its_parents_under_it(seed):
    labels, scores, named = fraud(seed)
    (live := daily(se.BinaryEvaluator(max_bins=4096), cross=True)).update(labels, scores, **named)
    assert se.changes(live, "7d", at=10 * DAY) == []
    (finding,) = se.changes(live, "7d")
    assert (finding.column, finding.value) == DEAD
    assert ("country", "BR") in places(finding.related)
    is_dead = (named["by"]["country"] == "BR") & (named["by"]["device"] == "android")
    now, before = is_dead & (named["time"] >= finding.start.timestamp()), is_dead & (named["time"] < 7 * DAY)
    truths = [roc_auc_score(labels[rows], scores[rows]) for rows in (now, before)]
    assert [finding.observed, finding.expected] == pytest.approx(truths, abs=1e-3)
    assert (finding.rows, finding.end) == (now.sum(), datetime(1970, 1, 13, tzinfo=UTC))


HEALTHY = {
    "even": [dict.fromkeys("abc", (600,))] * 4,
    "a small last window": [dict.fromkeys("abc", (size,)) for size in (5000, 200, 5000, 130)],
    "a small reference": [dict.fromkeys("abc", (size, 0.3, 3)) for size in (70, 70, 5000, 5000)],
    "unequal base rates": [{"a": (3000, 0.02), "b": (500, 0.5), "c": (800, 0.9)}] * 4,
}


@pytest.mark.parametrize("key", ["roc_auc", "recall", "prevalence"])
@pytest.mark.parametrize("days", HEALTHY.values(), ids=HEALTHY)
def test_alpha_is_the_chance_of_any_false_alarm(days, key):
    """At a large alpha and with no least effect, a few trials would show a test that is too bold."""
    worlds = (with_days(daily(), days, seed) for seed in range(trials(3)))
    assert_rare([bool(se.changes(world, "2d", key, alpha=0.1, min_effect=0)) for world in worlds], 0.1)


def test_two_hits_of_a_rare_event_are_no_alarm():
    live = se.Windowed(se.BinaryEvaluator(), "1d", None)
    live.update(np.zeros(100_000), np.arange(100_000) < 10, time=0)
    live.update(np.zeros(2000), np.arange(2000) < 2, time=DAY)
    assert stats.fisher_exact([[2, 1998], [10, 99_990]]).pvalue > 0.01
    assert se.changes(live, "1d", "fpr") == []


def test_rows_that_belong_together_raise_false_alarms_unless_their_unit_is_given():
    def alarms(with_units):
        for seed in range(trials(3)):
            random, live = np.random.default_rng(seed), se.Windowed(se.Resampled(se.LogLoss()), "1d", None)
            for day in range(2):
                labels, scores = (column.repeat(20) for column in rows_of(random, 100))
                unit = {"unit": np.arange(2000) // 20 + 100 * day} if with_units else {}
                live.update(labels, scores, time=day * DAY, **unit)
            yield bool(se.changes(live, "1d", alpha=0.05))

    assert_rare(list(alarms(True)), 0.05)
    assert np.mean(list(alarms(False))) > 0.15


def test_a_finding_has_its_fields_and_reads_as_a_sentence():
    (finding,) = findings = se.changes(broken(), ("1970-01-01", "1970-01-04"))
    assert (finding.key, finding.column, finding.value, finding.rows) == ("roc_auc", "g", HOSTILE, 1000)
    assert finding.low < finding.observed - finding.expected < finding.high < -0.01
    assert 0 <= finding.p_value < 1e-9
    assert places(finding.related) == [(None, None)]
    assert str(finding).startswith(f"ROC AUC fell in g = <b>\\x1b[31m: {finding.observed:.3f} on 1970-01-04")
    assert "<b>" not in findings._repr_html_()
    assert json.loads(findings.to_json())["findings"][0]["related"][0]["column"] is None
    assert findings.to_frame().loc[0, ["value", "rows"]].tolist() == [HOSTILE, 1000]
    assert str(pickle.loads(pickle.dumps(findings))) == str(findings)


def test_the_nesting_the_batches_and_a_round_trip_do_not_matter():
    expected = se.changes(broken(), "3d")
    other = broken(se.Sliced(se.Windowed(se.BinaryEvaluator(exact=True), "1d", None)))
    for live in (other, se.from_bytes(broken().to_bytes())):
        (finding,) = se.changes(live, "3d")
        assert (str(finding), finding.low) == (str(expected[0]), pytest.approx(expected[0].low))


def test_two_failures_that_share_only_a_parent_stay_two():
    healthy = {(g, h): (1500,) for g in "abcdefgh" for h in "xy"}
    dead = dict.fromkeys([("a", "x"), ("b", "x")], (1500, 0.3, 0))
    findings = se.changes(with_days(daily(cross=True), [healthy, healthy | dead]), "1d")
    assert sorted(places(findings)) == [(("g", "h"), ("a", "x")), (("g", "h"), ("b", "x"))]
    assert {(None, None), ("h", "x")} <= {key for leader in findings for key in places(leader.related)}


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_is_one_finding_though_it_drags_down_the_slices_of_another_column(seed):
    healthy = {(g, h): (1500,) for g in "abcd" for h in "xy"}
    dead = {("a", h): (1500, 0.3, 0) for h in "xy"}
    (finding,) = se.changes(with_days(daily(), [healthy, healthy | dead], seed), "1d")
    assert places([finding]) == [("g", "a")]
    assert set(places(finding.related)) == {(None, None), ("h", "x"), ("h", "y")}


def test_two_failures_in_different_columns_stay_two():
    healthy = {(g, h): (600,) for g in "abcde" for h in "vwxyz"}
    dead = {(g, h): (600, 0.3, 0) for g, h in healthy if g == "a" or h == "x"}
    findings = se.changes(with_days(daily(), [healthy, healthy | dead]), "1d")
    assert sorted(places(findings)) == [("g", "a"), ("h", "x")]


def test_a_failure_everywhere_is_one_finding_of_all_rows():
    days = [dict.fromkeys("abcde", (2000, 0.3, skill)) for skill in (1.5, 0.5)]
    (finding,) = se.changes(with_days(daily(), days), "1d")
    assert (finding.column, finding.value, len(finding.related)) == (None, None, 5)


def test_only_the_wrong_way_counts_and_a_key_without_one_is_tested_both_ways():
    days = [{"a": (5000, 0.3, 1)}, {"a": (5000, 0.2, 2)}]
    for live, is_worse in ((with_days(daily(), days), False), (with_days(daily(), days[::-1]), True)):
        assert bool(se.changes(live, "1d")) is is_worse
        assert len(se.changes(live, "1d", "prevalence")) == 1
        assert se.changes(live, "1d", min_effect=0.2) == []


def test_a_drop_of_the_size_that_would_have_shown_usually_does():
    def live(seed, skill):
        return with_days(daily(), [{"a": (4000,)}, {"a": (4000, 0.3, skill)}], seed)

    quiet = se.changes(live(0, 1.5), "1d")
    assert str(quiet).startswith("No findings: ROC AUC is not clearly lower than in the reference")
    drop = float(quiet.notes[0].split("about ")[1].split()[0])
    skills = [2**0.5 * stats.norm.ppf(stats.norm.cdf(1.5 / 2**0.5) - size) for size in (drop, drop / 2)]
    whole, half = (
        np.mean([bool(se.changes(live(seed, skill), "1d")) for seed in range(30)]) for skill in skills
    )
    assert half < 0.4 < 0.55 < whole


@pytest.mark.parametrize(
    ("skills", "course"),
    [
        ([2, 2, 2, 0, 2, 2], r"0\.[45]\d+ on 1970-01-04, against .* Since then it is 0\.9"),
        ([2, 2, 2, 0.8, 0.8, 0.8], r"from 1970-01-04 through 1970-01-06"),
    ],
)
def test_a_finding_says_when_within_its_windows_it_happened(skills, course):
    (finding,) = se.changes(with_days(daily(), [{"a": (5000, 0.3, skill)} for skill in skills]), "1d")
    assert re.search(course, str(finding))


def test_a_drop_that_comes_from_pooling_two_scales_says_so():
    random, live = np.random.default_rng(0), se.Windowed(se.BinaryEvaluator(), "1d", None)
    for day, scale in enumerate([1, 1, 0.1]):
        labels, scores = rows_of(random, 5000)
        live.update(labels, scale * scores, time=day * DAY)
    assert "The scale of the scores changed" in str(se.changes(live, "1970-01-01..1970-01-02")[0])


def test_thin_new_and_vanished_slices_get_notes():
    days = [{"a": (900,), "thin": (40,), "gone": (900,)}, {"a": (900,), "thin": (40,), "new": (900,)}]
    _, thin, new, gone, *_ = se.changes(with_days(daily(), days), "1d").notes
    assert thin.startswith("1 slice could not be tested (it takes 30 rows of each class")
    assert [note.split(": ")[1] for note in (thin, new, gone)] == ["g = thin.", "g = new.", "g = gone."]


def test_a_window_that_still_grows_is_never_tested():
    today = int(datetime.now(UTC).timestamp() // 604_800)
    live, random = se.Windowed(se.BinaryEvaluator(), "1w", None), np.random.default_rng(0)
    for week, skill in ((-2, 1.5), (-1, 1.5), (0, 0)):
        live.update(*rows_of(random, 2000, 0.3, skill), time=(today + week) * 604_800)
    assert (findings := se.changes(live, "1w")) == []
    assert findings.notes[-1] == "2,000 newer rows were not tested, since their window has not closed."
    with pytest.raises(se.InputError, match="still grows"):
        se.changes(live, "1w", at=(today + 1) * 604_800)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": ("1969-01-01", "1969-02-01")}, "has no rows"),
        ({"reference": "4d"}, "no later window with rows has closed"),
        ({"reference": "2d", "at": 2 * DAY}, "no later window had closed by at"),
        ({"reference": "36h"}, "a whole number of panes"),
        ({"reference": (0, DAY + 1)}, "The reference's end"),
        ({"reference": None}, "a pair"),
        ({"reference": "1d", "key": "auc"}, "a metric that can be tested: .*roc_auc"),
        ({"reference": "1d", "key": "log_loss"}, "needs a jackknife.*\n.*Resampled"),
        ({"reference": "1d", "alpha": 5}, "alpha is 5"),
        ({"reference": "1d", "min_effect": -1}, "min_effect is -1"),
    ],
)
def test_what_cannot_be_answered_is_an_error(arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.changes(broken(), **arguments)


def test_a_thin_or_evicted_reference_or_the_wrong_accumulator_is_an_error():
    evicting = broken(se.Windowed(se.Sliced(se.BinaryEvaluator()), "1d", "1d"))
    (weighted := daily()).update([0, 1] * 50, [0.1, 0.9] * 50, [2] * 100, time=[0, DAY] * 50, by={"g": 1})
    for live, message in [
        (with_days(daily(), [{"a": (50,)}, {"a": (900,)}]), "too few rows"),
        (evicting, "evicted"),
        (weighted, "on weighted rows needs a jackknife"),
        (se.Sliced(se.BinaryEvaluator()), "has no windows"),
    ]:
        with pytest.raises(se.InputError, match=message):
            se.changes(live, (0, DAY))


def test_the_jackknife_of_a_mean_gives_welchs_interval():
    random, live = np.random.default_rng(0), se.Windowed(se.Resampled(se.LogLoss(), 200), "1d", None)
    days = [rows_of(random, 3000, 0.3, skill) for skill in (1.5, 0)]
    for day, rows in enumerate(days):
        live.update(*rows, time=day * DAY)
    (finding,) = se.changes(live, "1d")
    before, after = (-np.log(np.where(labels, scores, 1 - scores)) for labels, scores in days)
    low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval(0.98)
    assert finding.observed == pytest.approx(log_loss(*days[1]))
    assert finding.high - finding.low == pytest.approx(high - low, rel=0.2)


def graded(random, skill):
    grades = random.random((300, 10)) < 0.3
    return grades, random.normal(size=grades.shape) + skill * grades


def classes(random, skill):
    labels = random.integers(0, 3, 900)
    return labels, random.normal(size=(900, 3)) + skill * np.eye(3)[labels]


@pytest.mark.parametrize(
    ("template", "draw", "key"),
    [
        (se.MulticlassEvaluator(3, score_type="logit"), classes, "accuracy"),
        (se.Resampled(se.MulticlassEvaluator(3, score_type="logit")), classes, "f1_macro"),
        (se.Resampled(se.MultilabelEvaluator(10, score_type="logit")), graded, None),
        (se.Resampled(se.RankingEvaluator(k=5)), graded, None),
        (
            se.Resampled(se.BinaryEvaluator()),
            lambda random, skill: (*rows_of(random, 900, 0.3, skill), 2),
            None,
        ),
    ],
)
def test_every_task_has_findings(template, draw, key):
    random, live = np.random.default_rng(0), se.Windowed(template, "1d", None)
    for day, skill in enumerate((2, 2, 0.5)):
        live.update(*draw(random, skill), time=day * DAY)
    assert se.changes(live, "1d", key, at=2 * DAY) == []
    (finding,) = se.changes(live, "1d", key)
    assert finding.observed == pytest.approx(live.between(finding.start, finding.end).compute()[finding.key])


@pytest.mark.parametrize("settings", [{}, {"adaptive": False}, {"adaptive": False, "max_bins": 16}])
def test_no_finding_comes_from_binning(settings):
    labels, scores = rows_of(np.random.default_rng(0), 200_000, 0.3, 3)
    low, high = np.quantile(scores, [0.2, 0.8])
    squeezed = np.interp(scores, [0, low, high, 1], [0, 0.3, 0.3 + 1e-9, 1])  # The ranking is the same.
    shuffled = np.where(np.arange(len(scores)) % 2, scores, scores[::-1])

    def findings(today):
        live = se.Windowed(se.BinaryEvaluator(**settings), "1d", None)
        live.update(labels, scores, time=0)
        live.update(labels, today, time=DAY)
        return len(se.changes(live, "1d"))

    assert (findings(squeezed), findings(shuffled)) == (0, 1)


def test_the_drop_in_the_census_data_is_found_in_its_28th_chunk(real_data):
    rows = pd.read_csv(real_data / "nannyml_employment_ma.csv.gz")
    chunks = np.where(rows.year == 2015, 0, 1 + ((rows.year > 2015).cumsum() - 1) // 5000)
    (live := se.Windowed(se.BinaryEvaluator(), 1, None)).update(
        rows.employed, rows.predicted_probability, time=chunks
    )
    assert [at for at in range(1, 29) if se.changes(live, (0, 1), at=at + 1)] == [28]
    (finding,) = se.changes(live, (0, 1), at=29)
    assert (finding.start.second, finding.rows) == (28, 5000)
    assert finding.observed == pytest.approx(0.803474838408, abs=1e-9)


def test_a_rate_is_tested_alike_with_and_without_intervals():
    random = np.random.default_rng(0)
    labels, day = random.integers(0, 2, 3000), np.arange(3000) // 500
    predictions = np.where(random.random(3000) < np.where(day < 3, 0.1, 0.3), 1 - labels, labels)
    found = []
    for template in (se.ConfusionMatrix(), se.Resampled(se.ConfusionMatrix())):
        (daily := se.Windowed(template, "1d", None)).update(labels, predictions, time=day * 86_400)
        found.append(se.changes(daily, "3d"))
    assert found[0] == found[1] != []
