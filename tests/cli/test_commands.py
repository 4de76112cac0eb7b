"""The commands: what they print, and their exit statuses."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.checks import assert_close, model_scores, report_of, sigmoid

COLUMNS = ("--label", "y", "--score", "p")


def test_it_prints_the_librarys_table(run):
    result = run("evaluate", "a.csv", "b.csv", *COLUMNS)
    assert (result.stdout, result.stderr) == (f"{report_of([0, 1, 0, 1], [0.1, 0.2, 0.8, 0.9])}\n", "")


def test_every_option_reaches_the_evaluator(run, tmp_path):
    options = "--label name --score z --weight w --pos-label spam --score-type logit --threshold 5.5 --exact"
    result = run(
        "evaluate", "a.csv", "b.csv", *options.split(), "--skip-missing", "--json", "--save", "state"
    )
    settings = {
        "pos_label": "spam",
        "score_type": "logit",
        "threshold": 5.5,
        "exact": True,
        "missing": "skip",
    }
    expected = report_of(["ham", "spam"] * 2, [-3, 4, 5, 6], [1, 2, 3, 4], **settings)
    assert json.loads(result.stdout)["metrics"] == expected
    assert se.BinaryEvaluator(**settings).merge(se.load(tmp_path / "state")).compute() == expected


def test_bins_are_adaptive_unless_that_is_turned_off(run, tmp_path):
    labels, logits = model_scores(200_000)
    scores = np.where(np.arange(200_000) % 3, sigmoid(logits), 0.3)
    pd.DataFrame({"y": labels, "p": scores}).to_csv(tmp_path / "tie.csv")
    assert "--exact" in run("evaluate", "tie.csv", *COLUMNS, "--no-adaptive").stderr
    printed = json.loads(run("evaluate", "tie.csv", *COLUMNS, "--json").stdout)
    assert (np.diff(printed["bounds"]["roc_auc"]) < 5e-4, printed["notes"]) == (True, [])
    assert (
        "--adaptive does not apply"
        in run("evaluate", "a.csv", *COLUMNS, "--no-adaptive", "--exact", status=2).stderr
    )


def test_saved_shards_merge_to_the_pooled_result(run, tmp_path):
    for name in "ab":
        run("evaluate", f"{name}.csv", *COLUMNS, "--pos-label", "1", "--save", f"{name}.state")
    printed = json.loads(run("merge", "a.state", "b.state", "--json", "--save", "a.state").stdout)
    assert (printed["bounds"]["roc_auc"], printed["notes"]) == ([0.75, 0.75], [])
    assert_close(se.load(tmp_path / "a.state").compute(), printed["metrics"] | {"count": 4})


def test_json_is_strict_and_notes_go_to_stderr(run, tmp_path):
    (tmp_path / "one.csv").write_text("y,p\n0,0.2\n")
    result = run("evaluate", "one.csv", *COLUMNS, "--json")
    printed = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (printed["metrics"]["roc_auc"], printed["bounds"]["roc_auc"]) == (None, [None, None])
    assert result.stderr == f"Note: {printed['notes'][0]}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate a.csv --label y", "--score"),
        ("evaluate absent.csv --label y --score p", "does not exist"),
        ("evaluate a.csv --label y --score z", "Pass --score-type logit"),
        ("evaluate a.csv --label name --score p", "name the positive one with --pos-label. Name"),
        ("evaluate a.csv --label name --score p --pos-label spm", "a third label after 'spm' and 'ham'"),
        ("evaluate a.csv --label y --score p --pos-label NA", "missing value"),
        ("evaluate a.csv --label y --score p --weight z", "line 2: column 'z' is -3,"),
        ("evaluate a.csv --label y --score p --threshold 7", "from 0 to 1"),
        ("evaluate a.csv --label y --score p --save absent/state", "does not exist"),
        ("evaluate a.csv --label y --score p --save a.csv", "overwrite an input"),
        (
            "evaluate c.csv --label y --score cat dog",
            "line 3: column 'y' is 7, which is not among the classes",
        ),
        ("evaluate a.csv --label y --score p w z", "line 2: column 'y' is 0"),
        ("evaluate c.csv --label guess --score cat dog", "line 2: the row of scores sums to 0.8"),
        ("evaluate c.csv --label y --score cat dog odd", "line 3: column 'odd' is 'x'"),
        ("evaluate c.csv --label y --score cat cat", "lists 'cat' 2 times"),
        ("evaluate c.csv --label y --score cat dog 7 --threshold 0.2", "--threshold does not apply"),
        ("evaluate c.csv --label y --prediction guess --threshold 1", "--threshold does not apply"),
        ("evaluate a.csv --label y --score p --time w", "--time and --window go together"),
        ("evaluate a.csv --label y --score p --time w --window 1q", "'1q' is no length of time"),
        ("evaluate a.csv --label y --score p --by pos_label", "no column 'pos_label'"),
        ("evaluate a.csv --label y --score p --require roc_auc", "in quotes"),
        ("evaluate a.csv --label y --score p --require roc_auk>0.5", "Did you mean 'roc_auc'?"),
        ("evaluate a.csv --label y --score p --html a.csv", "overwrite an input"),
        ("merge bounded --html bounded", "overwrite an input"),
        ("evaluate c.csv --label y --prediction guess --score cat", "either --score or --prediction"),
        ("merge bounded ./bounded", "given twice"),
        ("evaluate a.csv --label y --score y", "the same column"),
        ("merge a.csv", "Cannot load 'a.csv'"),
        ("merge bounded exact", "'exact' does not fit the states before it"),
    ],
)
def test_bad_usage_or_input_exits_with_2_and_a_short_message(run, tmp_path, arguments, message):
    se.BinaryEvaluator().save(tmp_path / "bounded")
    se.BinaryEvaluator(exact=True).save(tmp_path / "exact")
    result = run(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_without_the_extra_it_says_what_to_install():
    program = "import sys; sys.modules['pyarrow'] = None; from streameval.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, "[cli]" in result.stderr) == (2, True)


def test_real_predictions_print_their_auc_with_its_bound(run, real_data):
    path = (real_data / "nannyml_employment_ma.csv.gz").resolve()
    printed = run("evaluate", path, "--label", "employed", "--score", "predicted_probability").stdout
    low, high = map(float, re.search(r"roc_auc +0\.904035  \[(.*), (.*)\]", printed).groups())
    assert low < 0.904035097880 < high < low + 2e-4


@pytest.mark.parametrize(
    "arguments",
    [
        "c.csv --label y --score cat dog 7 --json",
        "--json --label y --score=cat dog 7 c.csv",
        "--json --score cat --label y --score dog --score 7 c.csv",
    ],
)
def test_several_score_columns_are_a_multiclass_model(run, arguments):
    scores = [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0, 1, 0]]
    expected = se.MulticlassEvaluator(["cat", "dog", 7]).step(["cat", 7, "dog"], scores)
    assert json.loads(run("evaluate", *arguments.split()).stdout)["metrics"] == expected


def test_a_prediction_column_is_hard_labels(run, tmp_path):
    printed = run("evaluate", "c.csv", "--label", "y", "--prediction", "guess", "--json").stdout
    assert_close(json.loads(printed)["metrics"], {"accuracy": 2 / 3, "recall_macro": 2 / 3})
    (tmp_path / "a.csv").write_text("y,guess,w\n0,0,1\n1,1,2\n")
    printed = run(
        "evaluate",
        "a.csv",
        "--label",
        "y",
        "--prediction",
        "guess",
        "--pos-label",
        "1",
        "--weight",
        "w",
        "--json",
    )
    assert_close(json.loads(printed.stdout)["metrics"], {"tp": 2, "tn": 1})


def test_a_query_column_makes_it_a_ranking(run, tmp_path):
    (tmp_path / "r.csv").write_text("q,y,p\n7,1,3\n007,0,9\n7,0,5\n007,2,12\nNA,1,-inf\n")
    printed = json.loads(run("evaluate", "r.csv", *COLUMNS, "--query", "q", "-k", "2", "--json").stdout)
    assert_close(printed["metrics"], {"queries": 3, "map": 0.5, "precision_at_2": 1 / 3})
    refused = run("evaluate", "a.csv", *COLUMNS, "--query", "y", "--threshold", "1", status=2)
    assert "--threshold does not apply with --query" in refused.stderr


def test_trec_prints_each_query_as_text(run, tmp_path):
    (tmp_path / "qrels").write_text("a\x1b[2J 0 x 2\nb 0 x 1\n")
    (tmp_path / "run").write_text("a\x1b[2J Q0 x 1 1 t\na\x1b[2J Q0 y 2 1 t\n")
    result = run("trec", "qrels", "run", "--per-query", "-k", "2")
    assert re.search(r"^query = a\\x1b\[2J +1 +0.500000 ", result.stdout, re.MULTILINE)
    assert re.search(r"^map +0.250000$", result.stdout, re.MULTILINE)
    assert "1 query in the qrels but not the run" in result.stderr
    printed = json.loads(run("trec", "qrels", "run", "--per-query", "--json", "--min-grade", "3").stdout)
    assert [(entry["value"], entry["metrics"]["map"]) for entry in printed["slices"]] == [
        ("a\x1b[2J", 0),
        ("b", 0),
    ]
    assert "line 1" in run("trec", "run", "qrels", status=2).stderr


def test_slices_and_windows_are_printed_saved_and_merged(run, tmp_path):
    rows = ["0,.1,a,2024-03-01 23:59", "1,.9,a,2024-03-01 00:00", "1,.2,b\x1b,2024-03-03", "0,.3,,2024-03-03"]
    (tmp_path / "t.csv").write_text("\n".join(["y,p,c,t", *rows]))
    result = run("evaluate", "t.csv", *COLUMNS, "--by=c", "--time=t", "--window=1d", "--save=state")
    assert re.search(r"^c = b\\x1b +1 +1.000000 +nan ", result.stdout, re.MULTILINE)
    assert re.search(r"^2024-03-03 +2 +0.500000 +0.000000 ", result.stdout, re.MULTILINE)
    assert "Times without a zone were read as UTC" in result.stderr
    assert "notes on 2 of the 3 slices" in result.stderr
    (tmp_path / "copy").write_bytes((tmp_path / "state").read_bytes())
    printed = json.loads(run("merge", "state", "copy", "--json").stdout)
    assert_close(printed["metrics"], {"count": 8, "roc_auc": 0.75})
    slices = [(entry["column"], entry["value"], entry["metrics"]["count"]) for entry in printed["slices"]]
    assert slices == [("c", "a", 4), ("c", "b\x1b", 2), ("c", None, 2)]
    first, last = printed["windows"]
    assert (first["start"], first["end"]) == ("2024-03-01T00:00:00+00:00", "2024-03-02T00:00:00+00:00")
    assert (first["bounds"]["roc_auc"], last["metrics"]["roc_auc"], len(last["slices"])) == ([1, 1], 0, 2)


def test_windows_within_slices_are_reported_too(run, tmp_path):
    state = se.Sliced(se.Windowed(se.LogLoss(), 10, 10))
    state.update([0, 1, 1], [0.5, 0.5, 0.5], by={"c": [1, 2, 2]}, time=[0, 100, 110])
    state.save(tmp_path / "state")
    printed = json.loads(run("merge", "state", "--json").stdout)
    assert (printed["metrics"]["count"], len(printed["slices"]), len(printed["windows"])) == (2, 2, 2)
    assert printed["notes"] == ["1 evicted or late rows are in none of these figures."]


def test_classes_get_a_table_which_stays_short(run, tmp_path):
    (tmp_path / "many.csv").write_text("y,g\n70,71\n" + "".join(f"{n},{n}\n" for n in range(1000)))
    printed = run("evaluate", "many.csv", "--label", "y", "--prediction", "g").stdout.split("\n\n")[1]
    assert printed.splitlines()[1].split()[::3] == ["70", "0.999001", "0.666667"]
    assert "30 of 1,000 classes with the lowest f1" in printed


def test_letter_case_can_matter(run):
    command = ("evaluate", "-", "--label", "y", "--prediction", "g", "--require", "accuracy==0")
    assert "pass --match-case" in run(*command, stdin=b"y,g\na,A", status=1).stderr
    assert "Passed" in run(*command, "--match-case", stdin=b"y,g\na,A").stderr


@pytest.mark.parametrize(
    ("requirements", "status", "message"),
    [
        (["roc_auc>=0.75", "log_loss < 1e1"], 0, "Passed: roc_auc must be >= 0.75, and it is 0.75."),
        (["count==4", "roc_auc>0.75"], 1, "Failed: roc_auc must be > 0.75"),
        (["mcc<=1", "--threshold=1"], 1, "it is undefined"),
    ],
)
def test_requirements_set_the_status(run, requirements, status, message):
    flags = [word if word.startswith("-") else f"--require={word}" for word in requirements]
    result = run("evaluate", "a.csv", "b.csv", *COLUMNS, *flags, status=status)
    assert (message in result.stderr, "accuracy" in result.stdout) == (True, True)


def test_a_requirement_fails_unless_the_whole_bound_meets_it(run, tmp_path):
    histogram = se.ScoreHistogram(max_bins=8)
    histogram.update([0, 1] * 50, [n / 100 for n in range(100)])
    histogram.save(tmp_path / "state")
    limit = histogram.compute()["roc_auc"] - 1e-6
    assert "Pass --exact" in run("merge", "state", "--require", f"roc_auc>{limit}", status=1).stderr


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_standard_input_is_a_file(pipe_into, tmp_path, write):
    getattr(pd.read_csv(tmp_path / "b.csv"), write)(tmp_path / "piped")
    result = pipe_into((tmp_path / "piped").read_bytes(), "evaluate", "a.csv", *COLUMNS, "-", "--json")
    assert_close(json.loads(result.stdout)["metrics"], {"count": 4, "roc_auc": 0.75})


def test_version_and_help(run):
    assert run("--version").stdout == f"streameval {se.__version__}\n"
    assert "streameval evaluate scores.csv" in run("evaluate", "-h").stdout


@pytest.mark.parametrize(
    ("columns", "labels"), [(".pred_cow .pred_cat", "Cat cow"), ("p1 p0", "0 1.0"), ("c_1 c_0", "c_0 c_1")]
)
def test_score_columns_may_share_a_prefix(run, columns, labels):
    rows = "y {}\n{} .2 .8\n{} .9 .1".format(columns, *labels.split()).encode()
    run("evaluate", "-", "--label", "y", "--score", *columns.split(), "--require", "accuracy==1", stdin=rows)


def test_queries_that_slices_split_get_a_note(run):
    rows = b"q,y,p,user,item\n1,1,3,a,x\n1.0,1,2,a,y\n"
    notes = run("evaluate", "-", *COLUMNS, "--query=q", "--by=user", "--by=item", stdin=rows).stderr
    assert re.findall("split among the slices of '(.*?)'", notes) == ["item"]
