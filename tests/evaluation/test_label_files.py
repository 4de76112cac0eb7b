"""Labels in one table and predictions in another give what pandas' join of the two gives."""

import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import streameval as se
from streameval.files import arrow_columns, joined_feed, source, tables
from tests.running import invoke

SCORED = {"id": "id", "label": "y", "score": "p"}
FLAGS = "--id", "id", "--label", "y", "--score", "p"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    """Make a few hundred rows take several chunks and blocks, and work in an empty folder."""
    monkeypatch.setattr(source, "_PIECE_BYTES", 2000)
    monkeypatch.setattr(tables, "HEAD_BYTES", 2000)
    monkeypatch.setattr(arrow_columns, "VALUES_PER_BATCH", 300)
    monkeypatch.setattr(joined_feed, "_MAX_BLOCK_ROWS", 128)
    monkeypatch.chdir(tmp_path)


def all_rows(size=300, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, size)
    columns = {"id": random.permutation(size) * 3, "y": y, "w": random.integers(1, 4, size)}
    columns |= {name: (0.3 * y + 0.7 * random.random(size)).round(6) for name in ("p", "q")}
    columns["country"] = random.choice(["DE", "FR", "NA"], size)
    columns["at"] = 1.7e9 + random.integers(0, 3 * 86400, size)
    return pd.DataFrame(columns)


def shuffled(frame, seed=1):
    return frame.sample(frac=1, random_state=seed)


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    if isinstance(content, str):
        Path(name).write_text(content)
    elif name.endswith(".parquet"):
        content.to_parquet(name, index=False)
    elif name.endswith(".jsonl"):
        content.to_json(name, orient="records", lines=True)
    else:
        content.to_csv(name, index=False)
    return name


def assert_same(ours, theirs):
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), rtol=1e-9)


def refusal(*arguments, **options):
    with pytest.raises(se.InputError) as caught:
        se.evaluate(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("predictions", "labels"), [("a.csv", "b.parquet"), ("a.jsonl", "b.csv.gz"), ("a.parquet", "b.jsonl")]
)
def test_slices_times_and_weights_may_be_in_either_file(predictions, labels):
    rows = all_rows()
    write(predictions, shuffled(rows[["id", "p", "at", "q"]]))
    write(labels, rows[["id", "y", "country", "w"]].rename(columns={"id": "key"}))
    options = {"by": "country", "ranges": {"q": [0.5]}, "time": "at", "window": "1d", "weight": "w"}
    result = se.evaluate(predictions, labels=labels, label_id="key", **SCORED, **options)
    assert_same(result, se.evaluate(rows, label="y", score="p", **options))
    assert result.overall["log_loss"] == pytest.approx(metrics.log_loss(rows.y, rows.p, sample_weight=rows.w))


def test_intervals_do_not_depend_on_the_order_of_the_predictions():
    rows = all_rows()
    ours = se.evaluate(shuffled(rows[["id", "p"]]), labels=rows[["id", "y"]], intervals=True, **SCORED)
    assert_same(ours, se.evaluate(rows, label="y", score="p", intervals=True))


def test_both_files_may_give_their_column_the_same_name():
    write("solution.csv", "Id,target\n1,0\n2,1\n3,1\n")
    write("submission.csv", "Id,target\n3,0.2\n2,0.9\n1,0.4\n")
    flags = "--id", "Id", "--label", "target", "--score", "target", "--json"
    printed = invoke("evaluate", "submission.csv", "--labels", "solution.csv", *flags)
    assert json.loads(printed.stdout)["metrics"]["roc_auc"] == 0.5
    printed = invoke("evaluate", "solution.csv", "--labels", "./solution.csv", *flags, status=2)
    assert "is given twice" in printed.stderr


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: pa.table(frame).to_reader(),
        lambda frame: duckdb.connect().execute("SELECT * FROM frame"),
        lambda frame: frame.set_index("id"),
    ],
    ids=["polars", "lazy", "stream", "duckdb", "index"],
)
def test_either_table_may_be_any_frame(convert):
    rows = all_rows(50)
    predictions, labels = shuffled(rows[["id", "p"]]).reset_index(drop=True), rows[["id", "y", "country"]]
    result = se.evaluate(convert(predictions), labels=convert(labels), by="country", **SCORED)
    german = rows[rows.country == "DE"]
    assert result.slices["country", "DE"]["brier_score"] == pytest.approx(np.mean((german.y - german.p) ** 2))


def test_predictions_may_come_from_a_pipe_and_its_errors_have_lines():
    labels = write("labels.csv", "id,y\n1,0\n2,1\n")
    printed = invoke("evaluate", "-", "--labels", labels, *FLAGS, "--json", stdin="id,p\n2,0.9\n1,0.4\n")
    assert json.loads(printed.stdout)["metrics"]["accuracy"] == 1
    printed = invoke("evaluate", "-", "--labels", labels, *FLAGS, stdin="id,p\n2,1.9\n1,0.4\n", status=2)
    assert "Standard input, line 2: column 'p' is 1.9" in printed.stderr


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_ids_past_two_to_the_53rd_stay_apart_as_integers_in_one_file_and_text_in_the_other(name):
    ids = [2**53, 2**53 + 1]
    write(name, pd.DataFrame({"id": ids, "p": [0.1, 0.9]}))
    labels = pd.DataFrame({"id": [*map(str, ids[::-1])], "y": [1, 0]})
    overall = se.evaluate(name, labels=labels, **SCORED).overall
    assert (overall["count"], overall["accuracy"]) == (2, 1)


IDS = st.one_of(
    st.integers(-(2**70), 2**70).map(str),
    st.sampled_from(
        ["0", "00", "-0", "7", "07", "+7", "0x7", "7e0", "7.5", "NA", "null", "a", "A", "é", "a b"]
    ),
)


@given(st.lists(IDS, min_size=1, max_size=12, unique=True), st.randoms())
def test_ids_that_differ_as_text_are_different_rows(ids, random):
    rows = pd.DataFrame({"id": ids, "y": [f"class {number}" for number in range(len(ids))]})
    predictions = shuffled(rows, random.randrange(99)).rename(columns={"y": "guess"})
    padded = io.BytesIO(predictions.assign(id=" " + predictions.id).to_parquet())
    result = se.evaluate(pd.read_parquet(padded), labels=rows, id="id", label="y", prediction="guess")
    assert (result.overall["count"], result.overall["accuracy"]) == (len(ids), 1)


def test_times_serve_as_ids_whatever_their_unit():
    times = pd.to_datetime(["2024-03-05 10:00:00.00", "2024-03-05 10:00:00.50", "2024-03-05 10:00:00.05"])
    labels = pd.DataFrame({"id": times.as_unit("ms"), "y": [0, 1, 0]})
    for ids in (times.as_unit("ns"), [f"2024-03-05 10:00:{second}" for second in ("00", "00.5", "00.05")]):
        predictions = pd.DataFrame({"id": ids, "p": [0.1, 0.9, 0.2]})
        assert se.evaluate(predictions, labels=labels, **SCORED).overall["accuracy"] == 1


def test_a_confidence_is_not_taken_for_a_score_when_the_labels_are_elsewhere():
    outputs = pd.DataFrame({"id": range(30), "label": [0, 1] * 15, "score": 0.9})
    labels = pd.DataFrame({"id": range(30), "y": [0, 1] * 15})
    assert "seems to be the confidence" in refusal(outputs, labels=labels, id="id", label="y", score="score")


def test_integer_ids_still_match_when_a_late_chunk_has_text_or_floats():
    rows = all_rows().astype({"id": object})
    rows.loc[299, "id"] = "last"
    predictions = shuffled(rows[["id", "p"]])
    predictions["id"] = [f"{id}.0" if id != "last" and id % 2 else id for id in predictions.id]
    result = se.evaluate(write("a.csv", predictions), labels=write("b.csv", rows[["id", "y"]]), **SCORED)
    assert result.overall["brier_score"] == pytest.approx(metrics.brier_score_loss(rows.y, rows.p))


def test_each_file_is_read_by_its_own_conventions_and_labels_by_shared_ones():
    write("parts/a.csv", "id;p;at\n1;0,5;25/03/2024\n2;1,250;04/03/2024\n")
    write("parts/b.csv", "id,p,at\n3,1.250,03/25/2024\n4,0.5,03/04/2024\n")
    labels = write("labels.csv", "id,y\n1,1\n2,1\n3,1\n4,1\n")
    result = se.evaluate("parts", labels=labels, regression=True, time="at", window="1mo", **SCORED)
    assert (result.overall["mae"], len(result.windows)) == (0.375, 1)

    guesses = write("guesses.csv", "id,guess\n1,SPAM\n2,yes\n")
    labels = write("labels.csv", "id,y\n1,spam\n2,1\n")
    assert (
        se.evaluate(guesses, labels=labels, id="id", label="y", prediction="guess").overall["accuracy"] == 1
    )


@pytest.mark.parametrize(
    ("labels", "outputs", "options"),
    [
        ({"y": [0, 2, 1]}, {"p": [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.8, 0.1]]}, {"score": "p"}),
        ({"y": ["a", "b", "b"]}, {"a": [0.9, 0.6, 0.2], "b": [0.1, 0.4, 0.8]}, {"score": ["a", "b"]}),
        ({"y": ["a|b", "c", "a"]}, {"p": ["a", "c|d", "a"]}, {"prediction": "p", "label_separator": "|"}),
        ({"y": [0, 1, 1]}, {"p": [0, 0, 1], "c": [0.9, 0.6, 0.7]}, {"prediction": "p", "confidence": "c"}),
        ({"y": [[0, 1], [1, 1], [0, 0]]}, {"p": [[0.1, 0.9], [0.4, 0.6], [0.7, 0.2]]}, {"score": "p"}),
        (
            {"y": [["B-X", "O"], [], ["B-Y"]]},
            {"p": [["B-X", "O"], [], ["O"]]},
            {"prediction": "p", "entities": True},
        ),
        ({"y": [1e9, 2.5, -3]}, {"p": [1e9 + 1, 2, 0]}, {"score": "p", "regression": True}),
    ],
    ids=["vectors", "columns", "sets", "confidence", "lists", "tags", "regression"],
)
def test_every_kind_of_model_is_joined(labels, outputs, options):
    labels, outputs = (pd.DataFrame(columns | {"id": [*"xyz"]}) for columns in (labels, outputs))
    ours = se.evaluate(outputs[::-1], labels=labels, id="id", label="y", **options)
    assert_same(ours, se.evaluate(labels.merge(outputs), label="y", **options))


def test_the_worst_rows_are_listed_only_on_request():
    rows = all_rows(50)
    tables = {"data": shuffled(rows[["id", "p"]]), "labels": rows[["id", "y"]]}
    assert not se.evaluate(**tables, **SCORED).sections
    ours, theirs = se.evaluate(**tables, worst=2, **SCORED), se.evaluate(rows, worst=2, **SCORED)
    assert json.loads(ours.to_json())["mistakes"] == json.loads(theirs.to_json())["mistakes"]


@pytest.mark.parametrize("side", ["a.csv", "b.csv"])
@pytest.mark.parametrize("repeated", [["2", "1"], ["x", "y"]], ids=["matched", "unmatched"])
def test_a_repeated_id_is_refused_with_examples_and_lines_even_if_rows_may_be_skipped(side, repeated):
    for name, column in (("a.csv", "p"), ("b.csv", "y")):
        ids = ["1", "2", "3"] if name != side else [*repeated, "3", *repeated]
        write(name, pd.DataFrame({"id": ids, column: 1}))
    assert refusal("a.csv", labels="b.csv", skip_missing=True, **SCORED).startswith(
        f"In '{side}', 2 ids are repeated: '{repeated[0]}' and '{repeated[1]}'. "
        f"The first is in '{side}', line 2, and again in '{side}', line 5.\n"
    )


def test_one_id_on_every_row_is_refused_without_making_every_pair():
    rows = pd.DataFrame({"id": 1, "y": 1, "p": [0.5] * 20_000})
    assert "1 id is repeated: '1'" in refusal(rows[["id", "p"]], labels=rows[["id", "y"]], **SCORED)


def test_ids_that_only_one_file_has_are_refused_with_counts_and_examples():
    write("a.csv", pd.DataFrame({"id": [*range(295), "007"], "p": 0.5}))
    write("b.csv", pd.DataFrame({"id": range(300), "y": 1}))
    assert invoke("evaluate", "a.csv", "--labels", "b.csv", *FLAGS, status=2).stderr == (
        "Error: Of the 300 ids in 'b.csv', 5 are not in 'a.csv': '295', '296', '297' and 2 more. "
        "The first is in 'b.csv', line 297. Of the 296 ids in 'a.csv', 1 is not in 'b.csv': '007'. "
        "The first is in 'a.csv', line 297.\n"
        "Add the missing rows, or pass --skip-missing to leave such ids out. "
        "Ids match as text, so 7 is not 007, and a is not A.\n"
    )


@pytest.mark.parametrize("options", [{}, {"skip_missing": True}, {"query": "q"}])
def test_tables_with_no_id_in_common_are_always_refused(options):
    predictions = pd.DataFrame({"id": ["a.png"], "p": 0.5, "q": 1})
    labels = pd.DataFrame({"id": ["a"], "y": 1, "q": 1})
    assert refusal(predictions, labels=labels, **SCORED, **options).startswith("No id is in both tables.")


@pytest.mark.parametrize("with_labels", [["country", "w"], ["at"]])
def test_skip_missing_skips_and_counts_the_ids_that_only_one_table_has(with_labels):
    rows = all_rows()
    labels = rows[["id", "y", *with_labels]][:-140]
    predictions = shuffled(rows.drop(columns=["y", *with_labels])[20:]).astype({"id": float})
    predictions.loc[299, "id"] = np.nan
    options = {"by": "country", "time": "at", "window": "1d", "weight": "w", "unit": "country"}
    ours = se.evaluate(predictions, labels=labels, skip_missing=True, **SCORED, **options)
    theirs = se.evaluate(rows[20:-140], label="y", score="p", **options)
    counts = {key: report["count"] for key, report in theirs.slices.items()}
    assert {key: report["count"] for key, report in ours.slices.items()} == counts
    assert (ours.overall["count"], ours.overall["skipped"]) == (140, 160)
    assert [window.result["brier_score"] for window in ours.windows] == pytest.approx(
        [window.result["brier_score"] for window in theirs.windows]
    )
    assert any("20 are not in the frame 'predictions'" in note for note in ours.notes)


def test_missing_is_wrong_counts_an_id_with_no_prediction_in_its_slice():
    labels = pd.DataFrame({"id": [1, 2, 3, 4], "y": [*"abab"], "topic": [*"xxyy"]})
    guesses = pd.DataFrame({"id": [3, 2, 1], "guess": [*"aaa"], "size": [*"SML"]})
    options = {"id": "id", "label": "y", "prediction": "guess"}
    assert "missing_is_wrong=True" in refusal(guesses, labels=labels, **options)
    options["missing_is_wrong"] = True
    result = se.evaluate(guesses, labels=labels, by="topic", **options)
    assert (result.overall["accuracy"], result.overall["coverage"]) == (0.5, 0.75)
    assert [report["coverage"] for report in result.slices.values()] == [1, 0.5]
    assert "row 4: this id is not in" in refusal(guesses, labels=labels, by="size", **options)
    assert "Give every prediction a label" in refusal(guesses, labels=labels[1:], **options)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("p", 2.31, "'parts/1.csv', line 123: column 'p' is 2.31, which is not a probability"),
        ("p", "oops", "'parts/1.csv', line 123: column 'p' is 'oops'"),
        ("p", None, "'parts/1.csv', line 123: column 'p' is ''"),
        ("id", None, "'parts/1.csv', line 123: column 'id' is empty, so the row cannot be joined"),
        ("y", 7, "'labels.jsonl', line 29: column 'y' is 7"),
        ("w", -1, "'labels.jsonl', line 29: column 'w' is -1"),
    ],
)
def test_an_error_names_the_file_and_line_that_the_value_came_from(column, value, message):
    rows = all_rows().astype(object)
    labels = rows[["id", "y", "w"]].copy()
    (labels if column in "yw" else rows).loc[271, column] = value
    write("parts/0.csv", rows[["id", "p", "q"]][:150])
    write("parts/1.csv", rows[["id", "p", "q"]][150:])
    write("labels.jsonl", labels[::-1])
    assert refusal("parts", labels="labels.jsonl", weight="w", **SCORED).startswith(message)


def test_a_column_that_neither_file_has_is_refused_with_the_columns_of_both():
    files = write("a.csv", "id,p,country\n1,1,DE\n"), write("b.csv", "id,y\n1,1\n")
    message = refusal(files[0], labels=files[1], by="contry", **SCORED)
    assert "'b.csv' has no column 'contry'" in message
    assert message.endswith("Did you mean 'country'?")


def test_compare_makes_a_model_of_each_file_in_any_order():
    rows = all_rows()
    write("old.v1.csv.gz", shuffled(rows[["id", "p"]]))
    write("new.parquet", shuffled(rows[["id", "q"]], 2).rename(columns={"q": "p"}))
    labels = write("labels.csv", rows[["id", "y", "country"]])
    named = rows.rename(columns={"p": "old.v1", "q": "new"})
    for step in (1, -1):
        ours = se.compare(["old.v1.csv.gz", "new.parquet"][::step], labels=labels, by="country", **SCORED)
        assert_same(ours, se.compare(named, label="y", score=["old.v1", "new"][::step], by="country"))
    write("new.csv", rows[["id", "p"]].replace({rows.p[9]: 1.5}))
    printed = invoke("compare", "old.v1.csv.gz", "new.csv", "--labels", labels, *FLAGS, status=2)
    assert "'new.csv', line 11: column 'p' is 1.5" in printed.stderr


def test_compare_joins_a_table_of_several_models_or_tables_of_several_classes():
    rows = all_rows(60)
    labels = rows[["id", "y"]]
    ours = se.compare(shuffled(rows[["id", "p", "q"]]), labels=labels, id="id", label="y", score=["p", "q"])
    assert_same(ours, se.compare(rows, label="y", score=["p", "q"]))
    frames = {name: pd.DataFrame({"id": rows.id, "0": 1 - rows[name], "1": rows[name]}) for name in "pq"}
    classes = se.compare(frames, labels=labels, id="id", label="y", model={"each": ["0", "1"]})
    assert classes.difference("log_loss").value == pytest.approx(ours.difference("log_loss").value)


def test_models_in_several_files_need_no_file_of_labels():
    rows = all_rows(60)
    frames = {name: shuffled(rows[["id", "y"]].assign(p=rows[name]), seed) for seed, name in enumerate("pq")}
    means = se.compare(frames, id="id", value="p")
    assert means.difference("mean").value == pytest.approx((rows.q - rows.p).mean())
    expected = np.mean((rows.q - rows.y) ** 2 - (rows.p - rows.y) ** 2)
    assert se.compare(frames, **SCORED).difference("brier_score").value == pytest.approx(expected)
    frames["q"].iloc[4, 1] ^= 1
    with pytest.raises(se.InputError, match="The frame 'q', row 5: the label is not the one that"):
        se.compare(frames, **SCORED)


def ratings_and_recommendations(seed=0):
    """Return two tables of 20 users each, of which 18 are in both."""
    random = np.random.default_rng(seed)
    pairs = [
        [(user, item) for user in users for item in random.choice(30, 9, False)]
        for users in (range(20), range(2, 22))
    ]
    ratings, ranked = (pd.DataFrame(rows, columns=["user", "item"]) for rows in pairs)
    return ratings.assign(y=random.integers(0, 4, 180)), shuffled(ranked.assign(p=random.random(180)))


def ranked_by_lists(ratings, ranked):
    evaluator = se.RankingEvaluator(k=[3, None])
    for user, rated in ratings.groupby("user"):
        items = ranked[ranked.user == user].sort_values("p", ascending=False).item.tolist()
        evaluator.update_lists([dict(zip(rated.item, rated.y, strict=True))], [items])
    return {key: value for key, value in evaluator.compute().items() if re.match("map|ndcg|recall|prec", key)}


RANKED = {"query": "user", "id": "item", "label": "y", "score": "p", "k": 3}


def test_in_a_ranking_an_unlabelled_item_has_grade_0_and_an_unretrieved_one_is_missed():
    ratings, ranked = ratings_and_recommendations()
    result = se.evaluate(
        write("a.csv", ranked), labels=ratings.assign(group=ratings.user % 2), by="group", **RANKED
    )
    for report, users in (
        (result.overall, ratings),
        (result.slices["group", 1], ratings[ratings.user % 2 == 1]),
    ):
        expected = ranked_by_lists(users, ranked)
        assert {key: report[key] for key in expected} == pytest.approx(expected)


def test_in_a_ranking_a_missed_item_is_in_the_slice_of_its_query():
    ratings, ranked = ratings_and_recommendations()
    ranked["group"] = ranked.user % 2
    assert "this query is not in" in refusal(ranked, labels=ratings, by="group", **RANKED)
    ratings = ratings[ratings.user >= 2]
    report = se.evaluate(ranked, labels=ratings, by="group", **RANKED).slices["group", 1]
    assert report["recall_at_3"] == pytest.approx(
        ranked_by_lists(ratings[ratings.user % 2 == 1], ranked)["recall_at_3"]
    )
    ranked["group"] = ranked.item % 2
    assert "has a second value for query" in refusal(ranked, labels=ratings, by="group", **RANKED)


def test_rankings_in_several_files_are_compared_and_a_repeated_item_is_refused():
    ratings, old = ratings_and_recommendations()
    _, new = ratings_and_recommendations(1)
    difference = se.compare({"old": old, "new": new}, labels=ratings, **RANKED).difference("ndcg_at_3")
    expected = ranked_by_lists(ratings, new)["ndcg_at_3"] - ranked_by_lists(ratings, old)["ndcg_at_3"]
    assert difference.value == pytest.approx(expected)
    twice = pd.concat([old, pd.DataFrame({"user": 5, "item": [99, 99], "p": 0.5})])
    assert "1 id is repeated: '99' of query '5'" in refusal(twice, labels=ratings, **RANKED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate a.csv --labels b.csv --label y --score p", "--labels needs --id"),
        ("evaluate a.csv --label-id key --label y --score p", "--label-id needs --labels"),
        ("compare a.csv b.csv --label y --score p", "A file for each model needs --id"),
        ("compare a.csv --id id --label y --score p q", "--id needs --labels, or a file for each model"),
        ("compare a.csv a.csv --labels b.csv --id id --label y --score p", "have the same name"),
        ("evaluate a.csv --labels c.csv --id id --label y --score p", "'c.csv' does not exist"),
        ("evaluate a.csv --labels b.csv --id id --label y --score p --save b.csv", "overwrite an input"),
    ],
)
def test_options_that_do_not_fit_a_join_are_refused(arguments, message):
    write("a.csv", "id,p,q\n1,1,1\n")
    write("b.csv", "id,y\n1,1\n")
    assert message in invoke(*arguments.split(), status=2).stderr


def test_no_temporary_file_is_left_after_a_result_or_an_error(tmp_path, monkeypatch):
    (scratch := tmp_path / "it's a=[folder]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    rows = all_rows(20)
    assert se.evaluate(rows[["id", "p"]], labels=rows, **SCORED).overall["count"] == 20
    refusal(rows[["id", "p"]][1:], labels=rows, **SCORED)
    assert not [*scratch.iterdir()]


def test_a_join_without_duckdb_says_what_to_install():
    code = "import sys; sys.modules['duckdb'] = None; from streameval.cli import main; main()"
    arguments = ["evaluate", "-", "--labels", "b.csv", *FLAGS]
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[join]"' in result.stderr) == (2, True)


def test_no_row_is_lost_when_only_a_later_model_has_it():
    first = pd.DataFrame({"id": [1, 2], "y": [*"ab"], "guess": [*"ab"], "topic": "x"})
    frames = {"a": first, "b": pd.DataFrame({"id": [3, 2, 1], "y": [*"aba"], "guess": [*"aaa"]})}
    options = {"id": "id", "label": "y", "prediction": "guess", "missing_is_wrong": True}
    result = se.compare(frames, **options)
    assert (result.difference("accuracy").value, result.difference("coverage").value) == pytest.approx(
        (0, 1 / 3)
    )
    with pytest.raises(se.InputError, match="The frame 'b', row 1: this id is not in the frame 'a'"):
        se.compare(frames, by="topic", **options)
