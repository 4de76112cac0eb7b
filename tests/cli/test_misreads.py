"""Input that could be read wrongly: it gives the right result, or a refusal whose remedy does."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import streameval as se
from streameval import files

ROWS = "y,p\n0,0.1\n1,0.8\n0,0.3\n1,0.6\n"
SCORED, GUESSED = "--label y --score p", "--label y --prediction guess"


def metrics(call, line, **texts):
    return call(f"{line} --json", **texts)["metrics"]


@pytest.mark.parametrize("command", ["evaluate rows", "drift a.csv rows"])
def test_copies_in_a_folder_are_named_and_can_be_allowed(call, command):
    Path("rows").mkdir()
    for name, data in {
        "a.csv": ROWS.encode(),
        "a.csv.bak": b"y,p\n1,1",
        "a.csv.gz": gzip.compress(ROWS.encode()),
    }.items():
        Path("rows", name).write_bytes(data)
    assert re.search(r"a\.csv' and .*bak'.*gz'.*--allow-duplicates", call(f"{command} {SCORED}", 2))
    assert metrics(call, f"{command} {SCORED} --allow-duplicates")["count"] == 9


def test_parquet_files_that_cat_joined_are_refused(pipe_into):
    data = pd.read_csv("a.csv").to_parquet() + pd.read_csv("b.csv").to_parquet()
    assert "several Parquet files" in pipe_into(data, "evaluate", "-", *SCORED.split(), status=2).stderr


def test_the_flags_for_quotes_and_headers_are_offered_and_work(call):
    text = '"so\t0\t0.1\nplain\t1\t0.8\nends"\t0\t0.3\n'
    assert "pass --no-header" in call("evaluate a.tsv --label 2 --score 3", 2, tsv=text)
    assert "pass --quotes text" in call("evaluate a.tsv --label 2 --score 3 --no-header", 2)
    assert metrics(call, "evaluate a.tsv --label 2 --score 3 --no-header --quotes text")["count"] == 3


@pytest.mark.parametrize(("more", "key"), [("", "accuracy"), ("--multilabel", "subset_accuracy")])
def test_classes_that_differ_in_case_are_refused_until_told(call, more, key):
    line = f"evaluate a.csv {GUESSED} {more}"
    assert re.search("--match-case.*--ignore-case", call(line, 2, csv="y,guess\na,A\nA,a\nb,b\nB,B\n"))
    assert [metrics(call, f"{line} --{flag}-case")[key] for flag in ("match", "ignore")] == [0.5, 1]


@pytest.mark.parametrize(
    ("text", "other", "more"),
    [
        ("Spam,spam\nSPAM,spam\nham,ham", "", ""),  # Untidy labels.
        ("spam,Spam\nspam,SPAM\nham,ham", "", ""),  # A language model's answers.
        ("Spam,Spam\nHam,Ham", "spam,spam\nham,ham", ""),
        ("Spam,spam\nspam,Spam\nham,ham", "", "--classes spam ham"),
    ],
)
def test_spellings_that_are_plainly_one_label_stay_one(call, text, other, more):
    line = f"evaluate a.csv a.more {GUESSED} {more}"
    assert metrics(call, line, csv=f"y,guess\n{text}", more=f"y,guess\n{other}")["accuracy"] == 1


@pytest.fixture
def saved(call):
    def saved(*tables, flags=""):
        for at, rows in enumerate(tables):
            call(f"evaluate a.csv {GUESSED} --save {at}.state {flags}", csv=f"y,guess,g\n{rows}")
        return "merge " + " ".join(f"{at}.state" for at in range(len(tables)))

    return saved


@pytest.mark.parametrize("flags", ["", "--by g --intervals"])
def test_states_that_spell_a_label_differently_do_not_merge_unasked(call, saved, flags):
    merge = saved("Spam,Spam,x\nHam,Spam,x", "spam,spam,x\nham,ham,x", flags=flags)
    assert re.search(r"'0.state' has the label 'Ham', and '1.state' has 'ham'.*--classes", call(merge, 2))
    assert metrics(call, f"{merge} --match-case")["recall_macro"] == 0.75
    merge = saved("Spam,Spam,x\nHam,Spam,x", "spam,spam,x\nham,ham,x", flags=f"{flags} --classes spam ham")
    assert metrics(call, merge)["f1_macro"] == pytest.approx((0.8 + 2 / 3) / 2)


def test_nor_do_yes_and_1_but_classes_that_one_state_tells_apart_do(call, saved):
    assert "would count as two classes" in call(saved("yes,yes,x\nno,yes,x", "1,1,x\n0,0,x"), 2)
    merge = saved("a,a,x", "A,A,x", "a,A,x", "a,a,x\nb,b,x", flags="--match-case")
    assert metrics(call, merge)["accuracy"] == 0.8


@pytest.mark.parametrize(
    "line",
    [
        "evaluate a.csv --label y --prediction y",
        "evaluate a.csv --label y --prediction Y",
        "evaluate a.csv --label y --prediction y --confidence p",
        "evaluate a.csv --label y --score p --weight y",
        "evaluate a.csv --label y --score p --query y",
        "evaluate a.csv --multilabel --label y w --prediction z y",
        "compare a.csv --label y --prediction w y",
        "monitor ingest m.db a.csv --label y --score y --time w",
        "monitor ingest m.db a.csv --label y --score y --time w --id z",
    ],
)
def test_the_label_cannot_have_another_role(call, line):
    call("monitor init m.db")
    assert "same column" in call(line, 2)


def test_nor_in_python_but_it_can_be_sliced_by(call):
    with pytest.raises(se.InputError, match="same column, 'y'"):
        files.evaluate("a.csv", se.ConfusionMatrix(), "y", y_pred="y")
    assert [entry["value"] for entry in call(f"evaluate a.csv {SCORED} --by y --json")["slices"]] == [0, 1]


RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(2, size=200)
CHANCES = np.append(0.5, (0.3 * TRUTH + 0.02 + 0.66 * RANDOM.random(200)).round(3)[1:])


def pycaret(chances=CHANCES, names=(0, 1), threshold=0.5):
    is_positive = chances > threshold
    return pd.DataFrame(
        {
            "y": np.take(names, TRUTH),
            "prediction_label": np.take(names, is_positive),
            "prediction_score": np.where(is_positive, chances, 1 - chances).round(3),
            "t": "2025-01-01",
            "id": range(200),
        }
    )


CONFIDENT = "--prediction prediction_label --confidence prediction_score"
RIGHT = {
    "roc_auc": roc_auc_score(TRUTH, CHANCES),
    "log_loss": log_loss(TRUTH, CHANCES),
    "accuracy": accuracy_score(TRUTH, CHANCES > 0.5),
}


def assert_right(found):
    assert {key: found[key] for key in RIGHT} == pytest.approx(RIGHT, abs=1e-9)


@pytest.mark.parametrize("write", ["to_csv", "to_parquet", "to_json", "to_excel"])
@pytest.mark.parametrize(("names", "more"), [((0, 1), ""), (("ham", "spam"), "--pos-label spam")])
def test_the_confidence_in_a_prediction_is_no_score_and_gives_one(call, write, names, more):
    getattr(pycaret(names=names), write)(name := "a." + write.removeprefix("to_").replace("excel", "xlsx"))
    assert CONFIDENT in call(f"evaluate {name} --label y --score prediction_score {more}", 2)
    assert_right(metrics(call, f"evaluate {name} --label y {CONFIDENT} {more}"))


def test_so_it_does_in_python():
    rows = pycaret().rename(columns={"prediction_label": "label", "prediction_score": "score"})
    with pytest.raises(se.InputError, match='y_pred="label" confidence="score"'):
        files.evaluate(rows, se.BinaryEvaluator(), "y", "score")
    assert_right(
        files.evaluate(rows, se.BinaryEvaluator(), "y", y_pred="label", confidence="score").compute()
    )


def test_a_true_probability_may_have_those_names_or_be_high(call):
    rows = pycaret().assign(prediction_score=CHANCES).sort_values("prediction_score", ascending=False)
    rows[:50].to_csv("high.csv")
    rows[50:].to_csv("low.csv")
    found = metrics(call, "evaluate high.csv low.csv --label y --score prediction_score")
    assert found["log_loss"] == pytest.approx(RIGHT["log_loss"])
    rows[:50].set_axis(["label", "x", "score", "t", "id"], axis=1).to_csv("high.csv")
    assert metrics(call, "evaluate high.csv --label label --score score")["count"] == 50


@pytest.mark.parametrize("by_id", ["", "--id id"])
@pytest.mark.parametrize(("at_init", "at_ingest"), [(CONFIDENT, ""), ("", CONFIDENT)])
def test_a_monitor_takes_confidences(call, at_init, at_ingest, by_id):
    pycaret().to_csv("a.csv")
    call(f"monitor init m.db --label y --time t {at_init} {by_id}")
    assert CONFIDENT in call("monitor ingest m.db a.csv --score prediction_score", 2)
    call(f"monitor ingest m.db a.csv {at_ingest}")
    assert_right(metrics(call, "monitor report m.db"))


def test_compare_and_drift_take_confidences(call):
    names, other = ("ham", "spam"), pycaret(CHANCES[::-1], ("ham", "spam"))
    pycaret(names=names).assign(new=other.prediction_label, sure=other.prediction_score).to_csv("a.csv")
    both = "--prediction prediction_label new --confidence prediction_score sure --pos-label spam"
    models = call(f"compare a.csv --label y {both} --json")["models"]
    assert_right(models["prediction_label"]["metrics"])
    assert models["new"]["metrics"]["log_loss"] == pytest.approx(log_loss(TRUTH, CHANCES[::-1]))
    for labels in ("", "--label y"):
        found = metrics(call, f"drift a.csv a.csv {CONFIDENT} --pos-label spam {labels}")
        assert found["mean"] == pytest.approx(CHANCES.mean())


def test_a_model_with_another_threshold_must_name_it(call):
    pycaret(threshold=0.7005).to_csv("a.csv")
    assert "pass it as --threshold" in call(f"evaluate a.csv --label y {CONFIDENT}", 2)
    found = metrics(call, f"evaluate a.csv --label y {CONFIDENT} --threshold 0.7005")
    assert (found["log_loss"], found["accuracy"]) == pytest.approx(
        (RIGHT["log_loss"], accuracy_score(TRUTH, CHANCES > 0.7005))
    )


@pytest.mark.parametrize(
    ("row", "more", "message"),
    [
        (
            "a,c,0.9",
            "",
            "line 4: column 'guess' is 'c', and the two classes are 'a' and 'b'.*drop --confidence",
        ),
        ("a,b,95", "", "line 4: column 'p' is '95', which is no probability"),
        ("a,b,high", "", "line 4: column 'p' is 'high', which is not a number"),
        ("a,,0.9", "", "line 4: column 'guess' is '', which is a missing value.*--skip-missing"),
        ("a,b,", "", "line 4: column 'p' is '', which is a missing value"),
        ("a,b,0.9", "--score-type logit", "needs a model of two classes that gives probabilities"),
        ("a,b,0.9", "--confidence y", "one --confidence column for each"),
    ],
)
def test_a_confidence_that_gives_no_probability_is_refused(call, row, more, message):
    line = f"evaluate a.csv {GUESSED} --confidence p --pos-label a {more}"
    assert re.search(message, call(line, 2, csv=f"y,guess,p\na,a,0.9\nb,b,80%\n{row}\n"))
    if "missing" in message:
        assert metrics(call, f"{line} --skip-missing").items() >= {"count": 2, "skipped": 1}.items()


def test_sparks_raw_predictions_are_no_logits(call):
    logits = np.log(CHANCES / (1 - CHANCES))
    columns = {"rawPrediction": np.c_[-logits, logits], "probability": np.c_[1 - CHANCES, CHANCES]}
    pd.DataFrame({"y": TRUTH} | {name: [*rows] for name, rows in columns.items()}).to_parquet("a")
    assert "'probability'" in call("evaluate a --label y --score rawPrediction --score-type logit", 2)
    assert metrics(call, "evaluate a --label y --score probability")["log_loss"] == pytest.approx(
        RIGHT["log_loss"]
    )


@pytest.mark.parametrize(
    "cell",
    [
        "['O', 'B-PER']",
        '["O"]',
        "[O, B-PER]",
        "[0, 1, 0]",
        "[0 3]",
        "['O' 'O']",
        "('a', 'b')",
        "O B-PER",
        "[]",
    ],
)
def test_a_list_of_tags_is_no_class_unless_it_is_listed(call, cell):
    pd.DataFrame({"y": ["x", cell], "guess": "x"}).to_csv("a.csv")
    assert re.search("line 3: .* is a list, and not one class", call(f"evaluate a.csv {GUESSED}", 2))
    assert metrics(call, f"evaluate a.csv {GUESSED} --classes x {shlex.quote(cell)}")["accuracy"] == 0.5


def test_a_question_mark_is_a_true_class_only_among_other_punctuation_or_if_it_is_listed(call):
    line = f"evaluate a.csv {GUESSED}"
    assert re.search(r"line 4: column 'y' is '\?'.*--na", call(line, 2, csv="y,guess\na,a\nb,b\n?,b\n"))
    assert metrics(call, f"{line} --na ? --skip-missing")["accuracy"] == 1
    assert metrics(call, f"{line} --classes a b ?")["accuracy"] == pytest.approx(2 / 3)
    assert metrics(call, line, csv="y,guess\n?,.\nO,O\n.,.\nO,O\n")["accuracy"] == 0.75
    binary = f"evaluate a.csv {SCORED} --pos-label spam"
    assert "--na" in call(binary, 2, csv="y,p\nspam,0.9\n?,0.2\n")


@pytest.mark.parametrize("twice", ["--weight w --weight z", "--sheet a --sheet b", "--cost fp=1 --cost fn=9"])
def test_an_option_whose_first_value_would_be_lost_cannot_repeat(call, twice):
    assert "takes one value" in call(f"evaluate a.csv {SCORED} {twice}", 2)


def test_classes_may_have_brackets_and_separators(call):
    names = [
        "[UNK]",
        "[5, 10]",
        "[0.1, 0.5]",
        "(0, 5]",
        "B-PER",
        "tench, Tinca tinca",
        "Sports",
        "Sports|Golf",
        "a",
        "b",
    ]
    pd.DataFrame({"y": names, "guess": [*names[:-1], "a, b"]}).to_csv("a.csv")
    assert metrics(call, f"evaluate a.csv {GUESSED}")["accuracy"] == 0.9


@pytest.mark.parametrize(
    ("rows", "more", "right"),
    [
        ("a|b,b|a", "", 1),
        ("a;b,b;a", "", 1),
        ("a|b,a|b\na,a\nb,a", "", 2 / 3),
        ("a,a\nb,a\na|b,a|b", "", 2 / 3),
        ("a|b,a|b\nc,a|b", "--multilabel", 0.5),
    ],
)
def test_a_set_of_labels_is_no_class(call, rows, more, right):
    line = f"evaluate a.csv {GUESSED} {more}"
    assert "--label-separator" in call(line, 2, csv=f"y,guess\n{rows}\n")
    assert (
        metrics(call, f"{line} --label-separator {';' if ';' in rows else '|'}")["subset_accuracy"] == right
    )


@pytest.mark.parametrize(("values", "repeats"), [(500, 1), (40, 1), (200, 10)])
def test_a_measurement_is_no_slice_and_gets_a_ready_flag(call, values, repeats):
    amounts = np.tile(np.arange(values) * 1.37 + 0.005, repeats).round(3)
    (rows := pd.DataFrame({"y": 1, "p": 0.5, "net amount": amounts})).to_csv("a.csv")
    flag = re.search("--ranges '.*?'", call(f"evaluate a.csv {SCORED} --by 'net amount'", 2))[0]
    edges = [*map(float, flag[:-1].partition("=")[2].split(","))]
    counts = np.bincount(np.digitize(amounts, edges)).tolist()
    assert counts == pytest.approx([len(amounts) / 4] * 4, rel=0.2)
    slices = call(f"evaluate a.csv {SCORED} {flag} --json")["slices"]
    assert [entry["metrics"]["count"] for entry in slices] == counts

    evaluation = rows, se.Sliced(se.LogLoss()), "y", "p"
    with pytest.raises(se.InputError, match=r"ranges=\{'net amount': \["):
        files.evaluate(*evaluation, by="net amount")
    report = files.evaluate(*evaluation, by="net amount", ranges={"net amount": edges}).compute()
    assert sorted(entry["count"] for entry in report.values()) == sorted(counts)


@pytest.mark.parametrize("values", [[f"1.{minor}" for minor in range(1, 41)] * 3, range(150), [1.1, 1.2]])
def test_versions_and_whole_numbers_stay_slices(values):
    rows = pd.DataFrame({"label": 1, "score": 0.5, "v": values})
    assert len(files.evaluate(rows, se.Sliced(se.LogLoss()), by="v").compute()) == len({*values})


def test_one_flag_takes_several_columns_and_an_input_may_follow(call):
    Path("rows").mkdir()
    Path("rows/a.csv").write_text("y,old,new\n" + "a,a,a\nb,a,b\n" * 20)
    found = call("compare --label y --prediction old new rows --by y old --json")
    assert [model["metrics"]["accuracy"] for model in found["models"].values()] == [0.5, 1]
    assert {entry["column"] for entry in found["slices"]} == {"y", "old"}
    assert "use streameval compare" in call("evaluate rows --label y --prediction old new", 2)
    assert "--multilabel" in call("evaluate rows --label y --label old --prediction new", 2)
    call("monitor init --by old new.db")
    assert Path("new.db").exists()


def test_a_window_may_be_a_calendar_year(call):
    text = "y,p,day\n0,0.1,2024-01-01\n1,0.8,2024-12-31 23:59\n0,0.3,2025-01-01\n"
    windows = call(f"evaluate a.csv {SCORED} --time day --window 1y --json", csv=text)["windows"]
    assert [(entry["start"][:10], entry["end"][:10], entry["metrics"]["count"]) for entry in windows] == [
        ("2024-01-01", "2025-01-01", 2),
        ("2025-01-01", "2026-01-01", 1),
    ]


@pytest.mark.parametrize("command", [f"evaluate a.csv {SCORED}", "merge a.state", "monitor report m.db"])
def test_limits_that_no_threshold_meets_fail(call, command):
    call(f"evaluate a.csv {SCORED} --save a.state", csv="y,p,t\n" + "0,.9,2025-01-01\n1,.8,2025-01-01\n")
    call(f"monitor init m.db {SCORED} --time t")
    call("monitor ingest m.db a.csv")
    assert "Failed: no threshold gives" in call(f"{command} --min-precision 0.6", 1)
    assert "flag scores from 0.8 up" in call(f"{command} --min-precision 0.5")


def test_the_class_that_has_no_threshold_is_named(call):
    text = "y,a,b,c\na,.8,.1,.1\nb,.1,.8,.1\nc,.5,.45,.05\n"
    assert "Failed: for 'c', no" in call(
        "evaluate a.csv --label y --score a b c --min-precision 0.9", 1, csv=text
    )


def test_the_offered_ranges_are_quarters_of_the_rows_and_not_of_the_values(call):
    amounts = np.random.default_rng(0).lognormal(3, 1, 20_000).round(1)
    pd.DataFrame({"y": 1, "p": 0.5, "amount": amounts}).to_csv("a.csv")
    edges = re.search(r"--ranges amount=([\d,]+)", call(f"evaluate a.csv {SCORED} --by amount", 2))[1].split(
        ","
    )
    assert np.bincount(np.digitize(amounts, np.array(edges, float))) == pytest.approx([5000] * 4, rel=0.1)


def test_a_confidence_is_known_by_its_short_name_and_predictions_must_be_spelled_as_labels(call):
    pycaret().rename(columns={"prediction_label": "pred", "prediction_score": "conf"}).to_csv("a.csv")
    assert "--prediction pred --confidence conf" in call("evaluate a.csv --label y --score conf", 2)
    line = f"evaluate a.csv {GUESSED} --confidence p"
    assert "Spell the predictions as the labels" in call(line, 2, csv="y,guess,p\n1,POSITIVE,0.9\n")


@pytest.mark.parametrize(("threshold", "confidence"), [(0.5, 0.5), (0.3, 0.7), (0.2, 0.8)])
def test_a_confidence_at_the_threshold_keeps_its_prediction(call, threshold, confidence):
    Path("a.csv").write_text(f"y,guess,p\n0,0,{confidence}\n1,1,{threshold}\n")
    assert metrics(call, f"evaluate a.csv {GUESSED} --confidence p --threshold {threshold}")["accuracy"] == 1
