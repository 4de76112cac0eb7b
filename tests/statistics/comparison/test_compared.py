"""Paired comparison, through the library and the command."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

import streameval as se
from streameval import files
from tests.checks import assert_close, filled, model_scores, sigmoid
from tests.cli.conftest import run  # noqa: F401
from tests.golden.users import Money
from tests.statistics.comparison.test_resampled import by_hand

ROW = np.arange(3000)
LABELS, LOGITS = model_scores(len(ROW))
NOISE = np.random.default_rng(1).normal(size=(2, len(ROW)))
# The new model is better in the south alone.
OLD, NEW = sigmoid(LOGITS + 0.9 * NOISE[0]), sigmoid(LOGITS + np.where(ROW % 2, 0.1, 0.9) * NOISE[1])
TABLE = pd.DataFrame(
    {"y": LABELS, "old": OLD, "new": NEW, "user": ROW // 4, "region": np.where(ROW % 2, "south", "north")}
)
PUBLISHED = {"s100b": (2.20898359144091, 0.0271757822291882), "ndka": (2.79777591868904, 0.00514557970691098)}
PAIR = ("--label", "y", "--score", "old", "new")


def compared(scores, template=None, labels=LABELS, **named):
    return filled(se.Compared(template or se.BinaryEvaluator(), list(scores)), labels, scores, **named)


@pytest.fixture
def command(run, tmp_path):  # noqa: F811
    TABLE.to_csv(tmp_path / "t.csv")
    return run


@pytest.mark.parametrize("other", PUBLISHED)
def test_procs_published_paired_tests(real_data, command, other):
    rows, template = (
        pd.read_csv(real_data / "asah.csv"),
        se.BinaryEvaluator(score_type="raw", pos_label="Poor"),
    )
    library = vars(compared(rows[[other, "wfns"]], template, rows.outcome).compute().difference("roc_auc"))
    options = f"--label outcome --pos-label Poor --score-type raw --json --score {other} wfns".split()
    printed = json.loads(command("compare", real_data / "asah.csv", *options).stdout)["differences"]
    for found in (library, next(record for record in printed if record["key"] == "roc_auc")):
        z = found["value"] / (found["high"] - found["value"]) * stats.norm.ppf(0.975)
        assert (z, found["p_value"]) == pytest.approx(PUBLISHED[other], abs=1e-9)
        assert found["verdict"] == "better"


def test_a_difference_is_a_paired_jackknife_of_scikit_learn():
    result = compared({"old": OLD, "new": NEW}, unit=ROW // 4).compute()

    def gap(rows):
        return metrics.log_loss(LABELS[rows], NEW[rows]) - metrics.log_loss(LABELS[rows], OLD[rows])

    found = result.difference("log_loss")
    assert (found.low, found.high) == pytest.approx(by_hand(gap, ROW // 4, np.asarray, np.asarray))
    t = found.value / (found.high - found.value) * stats.t.ppf(0.975, 31)
    assert (found.p_value, found.verdict) == (pytest.approx(2 * stats.t.sf(-t, 31)), "better")
    assert_close(result["new"], se.BinaryEvaluator().step(LABELS, NEW))


def test_pairing_finds_what_overlapping_intervals_hide():
    result = compared({"a": sigmoid(LOGITS + 0.4 * NOISE[0]), "b": sigmoid(LOGITS)}).compute()
    assert result["a"].intervals["roc_auc"][1] > result["b"].intervals["roc_auc"][0]
    assert str(result).startswith("b is better than a on ROC AUC: the difference is +0.0")


def test_several_challengers_share_the_risk_of_a_false_verdict():
    models = {"old": OLD, "new": NEW, "same": OLD, "flipped": 1 - OLD}
    many, alone = compared(models).compute(), compared({"old": OLD, "new": NEW}).compute()
    found, single = many.difference("roc_auc", "new"), alone.difference()
    assert found.p_value == pytest.approx(3 * single.p_value)
    assert (found.high - found.value) / (single.high - single.value) == pytest.approx(
        stats.norm.isf(0.025 / 3) / stats.norm.isf(0.025)
    )
    same = many.difference("f1", "same")
    assert (same.value, same.low, same.high, same.p_value, same.verdict) == (0, 0, 0, 1, "unclear")
    assert [
        many.difference(key, "flipped").verdict for key in ("roc_auc", "log_loss", "calibration_ratio", "ece")
    ] == ["worse", "worse", "higher", "unclear"]
    assert math.isnan(many.difference("ece", "flipped").p_value)
    for arguments, message in [
        ((), "one of the challengers"),
        (("f1", "old"), "model is 'old'"),
        (("tp", "new"), "key is 'tp'"),
    ]:
        with pytest.raises(se.InputError, match=message):
            many.difference(*arguments)


def test_no_verdict_rests_on_too_few_rows_or_on_binning():
    result = compared({"old": OLD[:12], "new": NEW[:12]}, labels=LABELS[:12]).compute()
    assert result.difference().verdict == result.difference("log_loss").verdict == "unclear"
    assert "cannot be compared" in str(result.difference("log_loss"))
    coarse, exact = (
        compared({"old": OLD, "new": NEW}, template).compute().difference()
        for template in (se.BinaryEvaluator(max_bins=20), se.BinaryEvaluator(exact=True))
    )
    assert (coarse.verdict, exact.verdict) == ("unclear", "better")
    assert coarse.low < exact.low < exact.high < coarse.high
    assert "No rows have been counted" in str(se.Compared(se.LogLoss(), ["a", "b"]).compute())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_stands_for_a_dict_in_any_order_of_columns(frame):
    pair = se.Compared(se.LogLoss(), ["old", "new"])
    pair.update(y_true=LABELS, y_score=frame({"new": NEW, "old": OLD}))
    assert (
        pair.compute().difference() == compared({"old": OLD, "new": NEW}, se.LogLoss()).compute().difference()
    )


def test_other_kinds_of_template_compare():
    def both(output):
        return {"old": output(OLD), "new": output(NEW)}

    for pair, key in [
        (
            compared(both(lambda scores: np.transpose([1 - scores, scores])), se.MulticlassEvaluator(2)),
            "roc_auc_macro",
        ),
        (
            compared(both(lambda scores: scores[:, None]), se.MultilabelEvaluator(1), LABELS[:, None]),
            "roc_auc_micro",
        ),
        (compared({"old": OLD > 0.99, "new": NEW > 0.6}, se.ConfusionMatrix()), "accuracy"),
        (compared({"old": OLD, "new": LOGITS}, se.RankingEvaluator(), query_id=ROW // 10), "gauc"),
    ]:
        assert (
            pickle.loads(pickle.dumps(pair + pair.fresh())).compute().difference(key).verdict == "better"
        ), key
    money = compared({"old": OLD, "new": np.minimum(OLD + 0.1, 1)}, Money(), amount=1.0 + ROW % 7)
    assert money.compute().difference("missed").verdict == "lower"
    assert money.model("old").missed == money.compute()["old"]["missed"] > 0


def test_a_row_that_one_model_lacks_is_skipped_for_all():
    scores = {"old": np.where(ROW % 7, OLD, np.nan), "new": np.where(ROW % 5, NEW, np.nan)}
    result = compared(scores, se.BinaryEvaluator(missing="skip")).compute()
    kept = (ROW % 7 > 0) & (ROW % 5 > 0)
    expected = compared({"old": OLD[kept], "new": NEW[kept]}, labels=LABELS[kept]).compute()
    assert [report["skipped"] for report in result.values()] == [np.count_nonzero(~kept)] * 2
    assert f"Note: {np.count_nonzero(~kept):,} rows had a missing value" in str(result)
    assert result.difference("average_precision") == expected.difference("average_precision")


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"old": [0.1, 0.2]}, "y_score lacks the model 'new'"),
        (
            {"old": [0.1, 0.2], "new": [0.1, 0.2], "third": [0, 1]},
            "y_score has 'third', which it was not created",
        ),
        ({"old": [0.1, 0.2], "new": [0.1]}, r"For the model 'new': y_true has shape \(2,\)"),
        ({"old": [0.1, 0.2], "new": [0.1, None]}, r"y_score\['new'\]\[1\] is None, which is a missing value"),
        ([[0.1, 0.2], [0.3, 0.4]], "names no model"),
        (pd.DataFrame([[0.1] * 3] * 2, columns=["old", "new", "new"]), "names the model 'new' twice"),
    ],
)
def test_a_bad_batch_names_its_model_and_changes_none(scores, message):
    pair = compared({"old": OLD, "new": NEW})
    before = pair.to_bytes()
    with pytest.raises(se.InputError, match=message):
        pair.update([0, 1], scores)
    assert pair.to_bytes() == before


@pytest.mark.parametrize("models", ["ab", ["a"], ["a", "a"], [1, 2], {"a", "b"}, None])
def test_models_are_an_ordered_list_of_names(models):
    with pytest.raises(se.InputError, match="two or more distinct names"):
        se.Compared(se.LogLoss(), models)


def test_slices_are_adjusted_by_benjamini_and_hochberg():
    sliced = se.Sliced(se.Compared(se.BinaryEvaluator(), ["old", "<new>"]))
    sliced.update(LABELS, {"old": OLD, "<new>": NEW}, by={"g": ROW % 12, "tiny": ROW < 3})
    result = pickle.loads(pickle.dumps(sliced.compute()))
    rows = result.to_frame().query("key == 'roc_auc'")
    tested = rows.dropna(subset="p_value")
    assert (len(rows), len(tested), rows.slice.tolist()[-1]) == (14, 13, True)
    np.testing.assert_allclose(tested.q_value, stats.false_discovery_control(tested.p_value))
    assert (rows.verdict != "unclear").tolist() == (rows.q_value < 0.05).tolist()
    stricter = sliced.compute(level=0.97).to_frame().query("key == 'roc_auc'")
    assert 0 < (stricter.verdict != "unclear").sum() < (stricter.p_value < 0.03).sum()
    assert json.loads(result.to_json())["slices"][1]["differences"][0]["q_value"] == 1
    assert ("&lt;new&gt;" in result._repr_html_(), "<new>" in result.overall._repr_html_()) == (True, False)
    assert result.to_dict()["g/1/<new>/delta_roc_auc"] == result["g", 1].difference().value
    assert str(se.Sliced(se.Compared(se.LogLoss(), ["a", "b"])).compute())


def test_a_loss_in_one_slice_is_said_beside_a_win_overall():
    sliced = se.Sliced(se.Compared(se.BinaryEvaluator(), ["old", "new"]))
    sliced.update(
        LABELS, {"old": OLD, "new": np.where(ROW < 60, 1 - OLD, sigmoid(LOGITS))}, by={"first": ROW < 60}
    )
    lines = str(sliced.compute()).splitlines()
    assert (lines[0][:13], lines[1]) == ("new is better", "But by slice, new is worse in first = True.")
    assert "notes on 1 of the 2 slices. For first = True: The intervals may be too narrow" in lines[-2]


def test_two_perfect_scores_prove_no_equality_unless_the_models_are_one():
    scores = {"old": [0.1, 0.9] * 10, "new": [0.4, 0.6] * 10, "same": [0.1, 0.9] * 10}
    result = compared(scores, labels=[0, 1] * 10).compute()
    new, same = (result.difference("roc_auc", name) for name in ("new", "same"))
    assert (new.low < -0.1, new.high > 0.1, new.p_value) == (True, True, 1)
    assert (same.low, same.high, same.p_value) == (0, 0, 1)


def test_the_verdict_on_a_users_keys_is_about_one_that_differs():
    class Sized(Money):
        def compute(self):
            return {"missed": self.missed, "n": 7}

    assert compared({"old": OLD, "new": NEW}, Sized(), amount=1).compute().difference().key == "missed"


def test_files_take_each_models_columns(command, tmp_path):
    template = se.Compared(se.LogLoss(), ["a", "b"])
    found = files.evaluate(tmp_path / "t.csv", template, "y", {"b": "new", "a": "old"}, unit="user")
    expected = compared({"a": OLD, "b": NEW}, se.LogLoss(), unit=ROW // 4)
    assert found.compute().difference().low == pytest.approx(expected.compute().difference().low)
    with pytest.raises(se.InputError, match="Pass a dict with the column or columns of each model"):
        files.evaluate(tmp_path / "t.csv", template, "y", ["old", "new"])


def test_the_command_leads_with_the_verdict_and_gives_it_by_slice(command):
    result = command("compare", "t.csv", *PAIR, "--unit", "user", "--by", "region", "--save", "state")
    lines = result.stdout.splitlines()
    assert lines[0] == str(compared({"old": OLD, "new": NEW}, unit=ROW // 4).compute().difference())
    assert [(line.split()[2], line.split()[-1]) for line in lines[-2:]] == [
        ("north", "unclear"),
        ("south", "better"),
    ]
    assert "Benjamini-Hochberg" in result.stderr
    assert "on Log loss" in command("merge", "state", "--key", "log_loss").stdout.splitlines()[0]
    printed = json.loads(
        command(
            "compare", "t.csv", *PAIR, "--by", "region", "--time", "user", "--window", "5m", "--json"
        ).stdout
    )
    assert (printed["baseline"], len(printed["windows"]), len(printed["windows"][0]["slices"])) == (
        "old",
        3,
        2,
    )
    assert len(printed["models"]["new"]["intervals"]["f1"]) == 2


def test_a_gate_holds_only_if_the_whole_interval_does(command):
    found = compared({"old": OLD, "new": NEW}).compute().difference()
    assert (
        "Passed: delta_roc_auc must be > 0"
        in command("compare", "t.csv", *PAIR, "--require", "delta_roc_auc>0").stderr
    )
    command("compare", "t.csv", *PAIR, "--require", f"delta_roc_auc>={found.value - 1e-4}", status=1)
    command("compare", "t.csv", *PAIR, "--require", "delta_ece<1", status=1)


def test_models_of_many_classes_or_of_labels(command, tmp_path):
    names = np.array(["cat", "dog"])
    columns = {
        "a_cat": 1 - OLD,
        "a_dog": OLD,
        "b_cat": 1 - NEW,
        "b_dog": NEW,
        "a": names[1 * (OLD > 0.99)],
        "b": names[1 * (NEW > 0.6)],
    }
    pd.DataFrame(columns | {"y": names[LABELS]}).to_parquet(tmp_path / "f")
    for options in (
        "--model old=a_cat,a_dog --model new=b_dog,b_cat --key roc_auc_macro",
        "--prediction a --prediction b",
    ):
        assert (
            " is better than "
            in command("compare", "f", "--label", "y", *options.split()).stdout.splitlines()[0]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--score old", "two models or more"),
        ("--score old old", "named twice"),
        ("--score old y", "name the same column"),
        ("--score old new --model a=old", "with one of"),
        ("--model old", "is no model"),
        ("--model a=old,new --model b=old", "different numbers of columns"),
        ("--score old region", "line 2: column 'region'"),
        ("--score old new --require roc_auc>0.5", "Test the difference"),
        ("--score old new --key rocauc", "Did you mean 'roc_auc'"),
        ("--score old new --unit old", None),
    ],
)
def test_the_command_names_each_mistake(command, options, message):
    result = command("compare", "t.csv", "--label", "y", *options.split(), status=2 if message else 0)
    assert (message or "") in result.stderr


def test_evaluate_prints_intervals_and_its_gate_ignores_them(command, tmp_path):
    report = se.Resampled(se.BinaryEvaluator()).step(LABELS, OLD, unit=ROW // 4)
    options = "evaluate", "t.csv", *PAIR[:-1], "--intervals", "--unit", "user"
    assert (
        command(*options, "--require", f"roc_auc>{report['roc_auc'] - 1e-6}", "--html", "page").stdout
        == str(report).split("\nNote")[0] + "\n"
    )
    assert "95% interval" in (tmp_path / "page").read_text("utf-8")
    printed = json.loads(command(*options, "--json", "--by", "region").stdout)
    assert printed["intervals"]["f1"] == pytest.approx(report.intervals["f1"])
    assert "intervals" in printed["slices"][0]


def test_trec_runs_get_a_paired_t_test(command, tmp_path):
    cells = [(f"q{at // 100}", f"d{at}") for at in ROW]
    (tmp_path / "qrels").write_text(
        "".join(f"{q} 0 {d} {y}\n" for (q, d), y in zip(cells, LABELS, strict=True))
    )
    for name, scores in (("one", OLD), ("two", NEW[:-100])):
        (tmp_path / name).write_text(
            "".join(f"{q} Q0 {d} 0 {s} x\n" for (q, d), s in zip(cells, scores, strict=False))
        )
    printed = json.loads(command("trec", "qrels", "one", "two", "--json").stdout)
    one, two = (
        [*map(metrics.average_precision_score, LABELS.reshape(30, -1), scores.reshape(30, -1))]
        for scores in (OLD, NEW)
    )
    found = next(record for record in printed["differences"] if record["key"] == "map")
    assert found["p_value"] == pytest.approx(stats.ttest_rel([*two[:-1], 0], one).pvalue)
    assert printed["notes"][0] == "For two: Counted as 0: 1 query in the qrels but not the run."
    assert "given twice" in command("trec", "qrels", "one", "one", status=2).stderr
