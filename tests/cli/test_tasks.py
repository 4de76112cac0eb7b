"""Every task and way of reading, from the command's flags, against scikit-learn."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from streameval import cli

RANDOM, NAMES = np.random.default_rng(0), np.array(["cat", "dog", "emu"])
MARKS, CLASSES = RANDOM.integers(2, size=(90, 3)), np.arange(90) % 3
SCORES, OTHERS = RANDOM.dirichlet([1] * 3, (2, 90)).round(3)
SCORES[:, 2], OTHERS[:, 2] = (np.abs(1 - matrix[:, :2].sum(axis=1)).round(3) for matrix in (SCORES, OTHERS))
FLAGGED = (SCORES >= 0.5).astype(int)


def spread(pattern, values):
    return {pattern.format(name): column for name, column in zip(NAMES, values.T, strict=True)}


ROWS = pd.DataFrame(
    {
        "id": range(90),
        "at": "2025-03-03T10:00:00Z",
        "animal": NAMES[CLASSES],
        "number": CLASSES,
        "vector": SCORES.tolist(),
        "other_vector": OTHERS.tolist(),
        "hot": np.eye(3, dtype=int)[CLASSES].tolist(),
        "marks": MARKS.tolist(),
        "flagged": FLAGGED.tolist(),
        "tags": [NAMES[marks == 1].tolist() for marks in MARKS],
        "piped": ["|".join(RANDOM.permutation(NAMES[marks == 1])) for marks in MARKS],
        "piped_guess": ["|".join(NAMES[marks == 1]) for marks in FLAGGED],
        **spread("{}", MARKS),
        **spread("is_{}", np.eye(3, dtype=int)[CLASSES]),
        **spread("{}_prob", SCORES),
        **spread("p({})", SCORES),
        **spread("new_{}", OTHERS),
        **spread("said_{}", FLAGGED),
    }
)
MULTICLASS = {
    "log_loss": metrics.log_loss(CLASSES, SCORES),
    "roc_auc_macro": metrics.roc_auc_score(CLASSES, SCORES, multi_class="ovr"),
}
DECIDED = {"f1_macro": metrics.f1_score(MARKS, FLAGGED, average="macro")}
MULTILABEL = DECIDED | {"roc_auc_macro": metrics.roc_auc_score(MARKS, SCORES)}
EACH, ALL = "--score cat_prob dog_prob emu_prob", "--classes cat dog emu"
TASKS = {
    f"--label animal {EACH}": MULTICLASS,
    "--label animal --score p(emu) p(cat) p(dog)": MULTICLASS,
    "--label number --score vector": MULTICLASS,
    f"--label animal --score vector {ALL} --top-k 2": {
        "top_2_accuracy": metrics.top_k_accuracy_score(CLASSES, SCORES)
    },
    f"--label number {EACH} --classes 0 1 2": MULTICLASS,
    f"--one-hot --label is_cat --label is_dog --label is_emu {EACH}": MULTICLASS,
    "--one-hot --label hot --score vector": MULTICLASS,
    f"--multilabel --label cat --label dog --label emu {EACH}": MULTILABEL,
    "--multilabel --label cat --label dog --label emu --score vector": MULTILABEL,
    "--multilabel --label marks --score vector": MULTILABEL,
    f"--multilabel --label tags {EACH}": MULTILABEL,
    f"--label piped --label-separator | --score vector {ALL}": MULTILABEL,
    "--multilabel --label marks --prediction flagged": DECIDED,
    "--label piped --prediction piped_guess --label-separator |": DECIDED,
    "--multilabel --label cat --label dog --label emu "
    "--prediction said_cat --prediction said_dog --prediction said_emu": DECIDED,
    "--label number --score cat_prob --ignore-label 2 --adaptive --max-bins 512": {
        "roc_auc": metrics.roc_auc_score(CLASSES[CLASSES < 2], SCORES[CLASSES < 2, 0])
    },
    "--label cat --score cat_prob --at-fpr 0.2 --exact --max-memory 64MB": {
        "partial_auc_at_fpr_0_2": metrics.roc_auc_score(MARKS[:, 0], SCORES[:, 0], max_fpr=0.2)
    },
}


def assert_has(found, expected, count=None):
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert count in (None, found["count"])


@pytest.mark.parametrize("flags", TASKS)
def test_evaluate_does_every_task_from_every_format(call, flags):
    ROWS.to_csv("a.csv")
    ROWS.to_excel("a.xlsx")
    ROWS.to_json("a.jsonl", orient="records", lines=True)
    ROWS.to_parquet("a.parquet")
    for name in ("a.csv", "a.xlsx", "a.jsonl", "a.parquet"):
        assert_has(call(f"evaluate {name} {flags} --json")["metrics"], TASKS[flags])


@pytest.mark.parametrize("flags", TASKS)
def test_a_monitor_does_them_too(call, flags):
    ROWS.to_parquet("a.parquet")
    is_named = any(word in flags for word in ("--classes", "_prob", "p(", "--label cat"))
    classes = "" if is_named else ALL if "piped" in flags else "--classes 0 1 2"
    classes = ALL if "emu --score vector" in flags else classes
    call(f"monitor init m.db {flags.replace('--max-memory 64MB', '')} {classes} --time at")
    call("monitor ingest m.db a.parquet" + " --id id" * ("f1_macro" not in TASKS[flags]))
    assert_has(call("monitor report m.db --json")["metrics"], TASKS[flags])


@pytest.mark.parametrize(
    ("flags", "truth"),
    [
        ("--label number --score vector other_vector", CLASSES),
        ("--label animal --model a=cat_prob,dog_prob,emu_prob --model b=new_emu,new_cat,new_dog", CLASSES),
        ("--multilabel --label marks --score vector other_vector", MARKS),
        (
            "--label tags --multilabel --model a=p(cat),p(dog),p(emu) --model b=new_dog,new_cat,new_emu",
            MARKS,
        ),
    ],
    ids=range(4),
)
def test_compare_does_them_too(call, flags, truth):
    ROWS.to_csv("a.csv")
    found = call(f"compare a.csv {flags} --json")["models"].values()
    expected = [metrics.roc_auc_score(truth, scores, multi_class="ovr") for scores in (SCORES, OTHERS)]
    assert [model["metrics"]["roc_auc_macro"] for model in found] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        (f"--label animal {EACH}", "is_{}"),
        ("--label number --score vector --by cat --time at --window 1d", "is_{}"),
        (f"--label piped --label-separator | --score vector {ALL}", "{}"),
        (f"--multilabel --label cat --label dog --label emu {EACH}", "{}"),
        ("--score vector", None),
    ],
)
def test_drift_follows_each_class_as_it_would_alone(call, flags, labels):
    ROWS.to_csv("a.csv")
    ROWS.nlargest(60, "dog_prob").drop(columns=["animal", "number", "piped"]).to_csv("b.csv")
    found, key = call(f"drift a.csv b.csv {flags} --json"), "estimated_roc_auc" if labels else "ks"
    for name, entry in zip(NAMES, found["classes"], strict=True):
        label = f"--label {labels.format(name)}" if labels else ""
        alone = call(f"drift a.csv b.csv --score {name}_prob {label} --json")["metrics"]
        assert_has(entry["metrics"], {"psi": alone["psi"], key: alone[key]}, 60)
    drift = {key: value for key, value in found["metrics"].items() if not key.startswith("estimated_")}
    assert drift.items() <= found["classes"][1]["metrics"].items()
    assert "moved most" in call(f"drift a.csv b.csv {flags} --html a.html --require psi<0.25", 1)


def test_drift_of_classes_takes_logits_and_leaves_rows_out(call):
    text = "y,a,b,c\n" + "a,2,1,1\nb,5,6,5\nc,0,0,-inf\nx,1,1,1\na,,1,1\n" * 9
    flags = "--label y --score a b c --score-type logit --ignore-label x --skip-missing --json"
    found = call(f"drift a.csv a.csv {flags}", csv=text)
    assert_has(found["reference"]["metrics"], {"count": 27, "skipped": 9})
    assert_has(found["classes"][2]["metrics"], {"mean": (2 / (2 + np.e) + 1 / 3) / 4, "skipped": 9}, 36)


def test_drift_reads_as_evaluate_does(call):
    Path("a.csv").write_text("y,p,ц\n" + "0,.2,ж\n1,.8,ж\n2,.5,ж\n1,?,ж\n" * 9, "cp1251")
    flags = "--label y --score p --by ц --ignore-label 2 --na ? --skip-missing --encoding cp1251"
    assert "ж" in call(f"drift a.csv a.csv {flags}")


SAME = '{"y": ["a", "b"], "p": ["a", "c"]}\n' * 20
GUESSES = "--label y --prediction p"
DOUBTS = [
    (SAME, GUESSES, "counted as a row.*--multilabel", "--multilabel", {"count": 20, "subset_accuracy": 0}),
    (
        "y,p\na,a\nb,b\nb,?\n",
        GUESSES,
        "'\\?' counted as a class.*--na",
        "--na ? --skip-missing",
        {"accuracy": 1},
    ),
    ("y,p,c\n0,.1,Germany\n1,.9,GERMANY\n", "--label y --score p --by c", "look alike", "", {"count": 2}),
    ("y,p\n", "--label y --score p", "has no rows.", "", {"count": 0}),
    ("y,p\n0,.1\n", "--label y --score p --threshold .2 --threshold .3", "only the last", "", {}),
]


@pytest.mark.parametrize(("text", "flags", "note", "remedy", "expected"), DOUBTS, ids=range(len(DOUBTS)))
def test_a_doubtful_reading_gets_a_note_whose_remedy_works(call, text, flags, note, remedy, expected):
    assert re.search(note, call(f"evaluate a.txt {flags}", txt=text))
    assert_has(call(f"evaluate a.txt {flags} {remedy} --json")["metrics"], expected)


PLAIN, TIMED = "--label y --score p", "--label y --score p --time t --window 1d"
REFUSALS = [
    (
        "y,p\n0,.1\n0.50,.5\n1,.9\n",
        PLAIN,
        "line 3: column 'y' is 0.50,.*--ignore-label",
        "--ignore-label 0.5",
    ),
    ("y,p\n0,.1\n1,-999\n1,.9\n", PLAIN, "line 3: column 'p' is -999,", "--na -999 --skip-missing"),
    ("y,p\n0,.1\n1,?\n1,.9\n", PLAIN, "column 'p' is '\\?'.*--na", "--na ? --skip-missing"),
    ('n,y,p\n"a \\"b, c\\"",0,.1\nd,1,.9\n', PLAIN, r"--escape-char '\\'", r"--escape-char '\'"),
    ('y,p\n0,"[.8, .2]"\n1,"[.1, .9]"\n2,"[.1, .9]"\n', PLAIN, "line 4: column 'y' is 2", "--ignore-label 2"),
    (
        "y,p,t\n0,.1,2025-03-03\n1,.9,2025-03-03\n1,.1,9999-12-31\n",
        TIMED,
        "line 4: column 't' is '9999-12-31', which is too far off.*--na",
        "--na 9999-12-31 --skip-missing",
    ),
]


def test_lists_of_0s_and_1s_are_a_mask_or_several_labels_as_a_flag_says(call):
    command, text = f"evaluate a.txt {GUESSES}", '{"y": [1,1,0,0], "p": [1,0,0,0]}\n' * 20
    assert re.search("--classes 0 1.*--multilabel", call(command, 2, txt=text))
    assert_has(call(f"{command} --classes 0 1 --json")["metrics"], {"count": 80, "accuracy": 0.75})
    assert_has(call(f"{command} --multilabel --json")["metrics"], {"count": 20, "subset_accuracy": 0})


@pytest.mark.parametrize(("text", "flags", "message", "remedy"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_refusal_quotes_the_file_and_its_remedy_works(call, text, flags, message, remedy):
    assert re.search(message, call(f"evaluate a.csv {flags}", 2, csv=text))
    assert_has(call(f"evaluate a.csv {flags} {remedy} --json")["metrics"], {"roc_auc": 1}, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label animal --score vector", "--classes"),
        ("--label tags --score vector --multilabel", "--classes"),
        ("--label animal --score vector --classes cat dog", "3 values, and there are 2 classes"),
        (f"--label piped {EACH} --multilabel", "--label-separator"),
        (f"--one-hot --label cat --label dog --label emu {EACH}", "not one-hot.*--multilabel"),
        (f"--multilabel --label cat --label dog {EACH}", "--label names 2, and --score 3"),
        ("--multilabel --label cat --label dog --score dog_prob cat_prob", "order"),
        ("--label cat --score cat_prob --top-k 2", "--top-k needs"),
        ("--label cat --score cat_prob --max-memory 1GB", "needs --exact"),
        ("--label cat --score cat_prob --max-bins 0", "--max-bins is 0"),
        ("--label cat --score cat_prob --at-fpr 7", "--at-fpr is"),
        ("--label cat --score cat_prob --encoding hex", "--encoding is 'hex'"),
    ],
)
def test_flags_that_do_not_fit_the_file_are_refused(call, flags, message):
    ROWS.to_csv("a.csv")
    assert re.search(message, call(f"evaluate a.csv {flags}", 2))


def test_a_two_class_model_may_have_a_one_hot_label(call):
    flags, text = "--one-hot --label y_0 --label y_1 --score p", "y_0,y_1,p\n1,0,0.2\n0,1,0.9\n0,1,0.1\n"
    assert_has(call(f"evaluate a.csv {flags} --json", csv=text)["metrics"], {"roc_auc": 0.5, "tp": 1}, 3)
    assert "only with a score for each class" in call(f"drift a.csv a.txt {flags}", 2, txt=text)


@pytest.mark.parametrize("flag", ["--weight", "--id", "--unit", "--by", "--query", "--maximize"])
def test_an_empty_value_is_refused_and_not_taken_for_no_option(call, flag):
    assert "''" in call(f"evaluate a.csv --label y --score p {flag} ''", 2, csv=",y,p\n0,0,0.2\n1,1,0.7\n")


def test_trec_says_what_is_wrong_with_its_files(call):
    ROWS.to_parquet("a.parquet")
    assert "is a Parquet file" in call("trec a.qrels a.parquet", 2, qrels="q 0 a 0.5\nq 0 b 1.9\n")
    said = call("trec a.qrels a.run", run="")
    assert "is empty" in said
    assert "trec_eval truncates" in said


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["--help", "evaluate a.csv --label y --score p --require count>9"])
def test_output_that_cannot_be_written_is_no_failed_check(tmp_path, line):
    (tmp_path / "a.csv").write_text("y,p\n0,.1\n")
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "streameval", *line.split()]
        result = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, "No space left" in result.stderr) == (2, True)


def test_a_page_is_written_from_a_checkout_that_is_not_installed(tmp_path):
    (tmp_path / "a.csv").write_text("y,p\n0,.1\n1,.9\n")
    (packages := tmp_path / "packages").mkdir()
    for package in Path(np.__file__).parents[1].iterdir():
        if "streameval" not in package.name:
            (packages / package.name).symlink_to(package)
    paths = os.pathsep.join(map(str, [packages, Path(cli.__file__).parents[2]]))
    command = [sys.executable, "-S", "-m", "streameval", "evaluate", "a.csv", *PLAIN.split(), "--html=a.html"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, check=True)
    assert "ROC AUC" in (tmp_path / "a.html").read_text()


def test_drift_holds_scores_to_all_of_the_reference_labelled_or_not(call):
    text = "y,p\n" + "0,.6\n1,.8\n,.1\n-1,.2\n" * 60
    found = call("drift a.csv a.csv --label y --score p --skip-missing --ignore-label -1 --json", csv=text)
    assert (found["metrics"]["psi"], "120 rows of the reference" in found["notes"][-1]) == (0, True)


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("y,p\na|no,a|no\nb|no,a\n", f"{GUESSES} --label-separator | --ignore-label no", {"f1_micro": 0.5}),
        (
            '{"y": [2, -1], "p": [0.1, 0.6, 0.9]}\n' * 2,
            f"{PLAIN} --multilabel --ignore-label -1",
            {"f1_micro": 2 / 3},
        ),
        ("# y,p\n0.0e+00,1.0e-01\n1.0e+00,9.0e-01\n", PLAIN, {"roc_auc": 1}),
        (
            'y,p\n2,"[np.float32(0.25), np.float32(0.25), np.float32(0.5)]"\n',
            f"{PLAIN} --classes 3",
            {"accuracy": 1},
        ),
        ("y,p,t\n0,.1,2024-03-01 10:00:00 +0100 CET\n", TIMED, {"count": 1}),
    ],
    ids=range(5),
)
def test_files_as_other_programs_write_them(call, text, flags, expected):
    assert_has(call(f"evaluate a.txt {flags} --json", txt=text)["metrics"], expected)


def test_sets_that_were_not_parted_are_refused(call):
    assert "--label-separator" in call(f"evaluate a.csv {GUESSES} --multilabel", 2, csv="y,p\na|b,b|a\na,a\n")


def test_a_monitor_remembers_spellings_and_knows_rows_in_any_format(call):
    call("monitor init m.db --label y --score p --time t --pos-label spam")
    rows = pd.DataFrame({"y": ["Spam", "ham"], "p": [1 / 3, 1 / 7], "t": "2025-03-03"})
    rows.to_csv("a.csv")
    rows.to_json("a.jsonl", orient="records", lines=True)
    rows.assign(y=["Ham", "SPAM"]).to_excel("a.xlsx")
    for name in ("a.csv", "a.jsonl", "a.xlsx"):
        call(f"monitor ingest m.db {name}")
    assert_has(call("monitor report m.db --json")["metrics"], {"prevalence": 0.5}, 4)
