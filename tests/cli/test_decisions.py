"""The best threshold, calibration and the worst rows, from the command."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import streameval as se
from tests.checks import filled, model_scores, sigmoid

LABELS, LOGITS = model_scores(400)
ROWS = pd.DataFrame({"y": LABELS, "p": sigmoid(LOGITS), "z": LABELS[::-1], "q": sigmoid(LOGITS[::-1] - 2)})
ROWS = ROWS.assign(n=[f"<b>{at:03}" for at in range(400)], t="2025-03-03", rest=1 - ROWS.p)
PLAIN = "evaluate a.csv --label y --score p"


@pytest.fixture(autouse=True)
def _rows(call):
    ROWS.to_csv("a.csv")


def test_the_best_threshold_under_a_limit_or_a_cost(call):
    precision, recall, _ = metrics.precision_recall_curve(ROWS.y, ROWS.p)
    best = call(f"{PLAIN} --min-precision 0.8 --json")["best_threshold"]["metrics"]
    assert best["recall"] == pytest.approx(recall[precision >= 0.8].max())
    cut = re.search(r"flag scores from (\S+) up", call(f"{PLAIN} --cost fp=1,fn=10 --by z"))[1]
    there = call(f"{PLAIN} --threshold {cut} --json")["metrics"]
    least = min(((ROWS.p >= cut) & (ROWS.y == 0)).sum() + 10 * ROWS.y[ROWS.p < cut].sum() for cut in ROWS.p)
    assert there["fp"] + 10 * there["fn"] == least
    assert "flag nothing" in call(f"{PLAIN} --cost fp=1,tp=1")


def test_each_labels_threshold_can_be_passed_back(call):
    task = "evaluate a.csv --multilabel --label y --label z --score p q --beta 2"
    best = [entry["metrics"] for entry in call(f"{task} --maximize f2 --json")["best_thresholds"]]
    tuned = call(f"{task} --threshold {best[0]['threshold']},{best[1]['threshold']} --json --html a.html")
    assert tuned["metrics"]["f2_macro"] == pytest.approx(np.mean([report["f2"] for report in best]))


@pytest.mark.parametrize("goal", [{"maximize": "f1"}, {"maximize": "recall", "min_precision": 0.99}])
def test_a_label_with_no_threshold_flags_nothing_as_in_the_library(call, goal):
    rows = ROWS.assign(never=0, backwards=1 - ROWS.y, s=ROWS.p)
    rows.to_csv("a.csv")
    names = ["y", "never", "backwards"]
    task = "evaluate a.csv --multilabel --label y --label never --label backwards --score p q s"
    evaluator = filled(se.MultilabelEvaluator(names), rows[names], rows[["p", "q", "p"]].to_numpy())
    with pytest.warns(RuntimeWarning, match="These get inf.*'never'"):
        expected = evaluator.best_thresholds(**goal)
    flags = (f"--{name.replace('_', '-')} {value}" for name, value in goal.items())
    text = call(" ".join([task, *flags]), status=int("min_precision" in goal))
    table = text.partition("Best thresholds")[2]
    assert {name: float(re.search(rf" {name} (\S+)", table)[1]) for name in names} == expected
    assert expected["never"] == np.inf
    assert (expected["backwards"] == np.inf) == ("min_precision" in goal)


def test_the_best_threshold_says_which_one_the_other_tables_use(call):
    assert "other tables are at threshold 0.5." in call(f"{PLAIN} --maximize f1")
    assert "other tables are at threshold 0.25." in call(f"{PLAIN} --maximize f1 --threshold 0.25")
    assert "other tables are at threshold 0.0." in call(f"{PLAIN} --maximize f1 --score-type logit")
    assert "other tables" not in call(f"{PLAIN} --maximize f1 --score-type raw")


def test_calibration_and_the_worst_rows_reach_text_json_and_the_page(call):
    flags = "--calibration --id n --worst 2 --maximize f1 --by z --save a.state"
    found = call(f"{PLAIN} {flags} --json --html a.html")
    expected = calibration_curve(ROWS.y, ROWS.p, n_bins=15, strategy="quantile")
    assert found["calibration"]["prob_pred"] == pytest.approx(expected[1])
    worst = [*ROWS[ROWS.y == 0].nlargest(2, "p").n, *ROWS[ROWS.y == 1].nsmallest(2, "p").n]
    assert [row["id"] for row in found["mistakes"]] == worst
    assert worst[3] in call(f"{PLAIN} {flags}")
    page = Path("a.html").read_text("utf-8")
    assert all(
        text in page
        for text in (worst[0].replace("<b>", "&lt;b&gt;"), "<h2>Calibration</h2>", "flag scores from")
    )
    assert call("merge a.state --calibration --json")["calibration"] == found["calibration"]
    many = call("evaluate a.csv --label y --score rest p --classes 2 --id n --worst 2 --calibration --json")
    assert [row["id"] for row in many["mistakes"]] == worst


def test_a_monitor_gives_them_for_its_span(call):
    call("monitor init m.db --label y --score p --time t")
    call("monitor ingest m.db a.csv")
    ours, theirs = (
        call(f"{command} --max-fpr 0.1 --json --html a.html") for command in ("monitor report m.db", PLAIN)
    )
    assert ours["best_threshold"] == theirs["best_threshold"]


def test_averages_and_ordinal_classes(call):
    flags = "--label y --prediction g --average-over 2 3 --ordinal --json"
    found = call(f"evaluate a.txt {flags}", txt="y,g\n1,1\n1,2\n2,2\n3,1\n3,3\n")["metrics"]
    pair = [1, 1, 2, 3, 3], [1, 2, 2, 1, 3]
    assert found["f1_micro"] == pytest.approx(metrics.f1_score(*pair, labels=[2, 3], average="micro"))
    assert found["cohen_kappa_quadratic"] == pytest.approx(
        metrics.cohen_kappa_score(*pair, weights="quadratic")
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--score p --cost miss=1", "as in fp=1,fn=10"),
        ("--score p --cost fp=1 --maximize f1", "either"),
        ("--score p --maximize auc", "--maximize is 'auc'"),
        ("--score p --min-recall 80", "--min-recall is 80"),
        ("--score p --threshold 0,5", "--threshold is"),
        ("--score p --min-precision 0.9 --require recall>0.2", "not at the best threshold"),
        ("--score p --worst 3", "needs --id"),
        ("--score p --calibration --score-type raw", "no calibration"),
        ("--prediction z --id n", "--id needs"),
        ("--prediction z --maximize f1", "labels and scores"),
    ],
)
def test_what_cannot_be_decided_is_refused(call, flags, message):
    assert message in call(f"evaluate a.csv --label y {flags}", 2)
