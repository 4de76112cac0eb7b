"""Entities, collections and abstention, from files to the terminal and the page."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streameval as se
from streameval import files
from tests.checks import assert_close, filled
from tests.laws.entity_cases import TAGS, entity_metrics

RANDOM = np.random.default_rng(0)
TRUE = [RANDOM.choice(TAGS, length).tolist() for length in RANDOM.integers(1, 25, size=80)]
PREDICTED = [[tag if RANDOM.random() < 0.8 else "O" for tag in tags] for tags in TRUE]
FRAME = pd.DataFrame({"tags": TRUE, "guess": PREDICTED, "source": ["news", "chat"] * 40, "id": range(80)})
EXPECTED = entity_metrics((*pair, 1) for pair in zip(TRUE, PREDICTED, strict=True))
ENTITIES = "--entities --label tags --prediction guess"


def spelled(spell):
    return FRAME.assign(tags=[*map(spell, TRUE)], guess=[*map(spell, PREDICTED)])


def as_numbers(tags):
    return [-100, *map(TAGS.index, tags)]


@pytest.mark.parametrize(
    "spell", [" ".join, ",".join, "|".join, str, json.dumps, lambda tags: str(np.array(tags))]
)
def test_tags_in_a_csv_cell_may_be_written_in_any_usual_way(call, spell):
    spelled(spell).to_csv("tags.csv")
    assert_close(call(f"evaluate tags.csv {ENTITIES} --json")["metrics"], EXPECTED)


@pytest.mark.parametrize("name", ["tags.parquet", "tags.jsonl", "tags.csv"])
@pytest.mark.parametrize(("spell", "flags"), [(list, ""), (as_numbers, "--classes " + " ".join(TAGS))])
def test_lists_of_tags_or_of_their_numbers_are_read_from_any_format(call, name, spell, flags):
    frame = spelled(spell)
    frame.to_parquet("tags.parquet")
    frame.to_json("tags.jsonl", orient="records", lines=True)
    frame.to_csv("tags.csv")
    assert_close(call(f"evaluate {name} {ENTITIES} {flags} --json")["metrics"], EXPECTED)


def test_shards_of_tags_all_count_and_a_copy_is_refused(call):
    FRAME[:70].to_csv("one.csv")
    FRAME[:70].to_parquet("copy.parquet")
    FRAME[70:].to_parquet("other.parquet")
    assert_close(call(f"evaluate one.csv other.parquet {ENTITIES} --json")["metrics"], EXPECTED)
    assert "would count twice" in call(f"evaluate one.csv copy.parquet {ENTITIES}", status=2)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("B-PER,B-PER\nI-PER,O\n", "", "each row seems to be one token"),
        ("O O,O O\nO O,O PER\n", "", "line 3: a value in column 'guess' is 'PER', which is not a tag"),
        ("O O,O O\nO O,O\n", "", "line 3: column 'guess' has 1 tag, for 2 true tags"),
        ("O O,O O\nO O,\n", "", "as errors with --missing-is-wrong, or skip them with --skip-missing"),
        ("0 1,0 1\n", "", "List the tags by their numbers in --classes"),
        ("O S-PER,O O\n", "--scheme IOB2", "leave --scheme out"),
        ("O O,O O\n", "--threshold 0.3", "--threshold does not apply with --entities"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(call, rows, flags, message):
    assert message in call(f"evaluate a.csv {ENTITIES} {flags}", status=2, csv="tags,guess\n" + rows)


def test_tags_join_with_labels_in_another_file(call):
    FRAME[["id", "tags"]].to_parquet("labels.parquet")
    spelled(" ".join)[["id", "guess"]][:0:-1].to_csv("guesses.csv")
    printed = call(
        f"evaluate guesses.csv --labels labels.parquet --id id {ENTITIES} --missing-is-wrong --json"
    )
    rows = zip(TRUE, [["O"] * len(TRUE[0]), *PREDICTED[1:]], [1] * 80, strict=True)
    assert_close(printed["metrics"], {"f1_micro": entity_metrics(rows)["f1_micro"], "coverage": 79 / 80})


def test_a_sentence_without_a_time_is_skipped_on_request(call):
    rows = "tags,guess,t\nB-PER O,B-PER O,2024-03-01\nB-PER O,O O,\n"
    printed = call(f"evaluate a.csv {ENTITIES} --time t --window 1d --skip-missing --json", csv=rows)
    assert_close(printed["metrics"], {"count": 1, "skipped": 1, "f1_micro": 1})


def test_the_page_of_a_tagger_leads_with_entity_f1():
    result = se.evaluate(FRAME, entities=True, label="tags", prediction="guess")
    assert_close(result.overall, EXPECTED)
    assert list(result.classes) == ["LOC", "PER"]
    page = result.to_html()
    assert f"F1 (micro) is {EXPECTED['f1_micro']:.3f} (95% interval" in page
    assert "commonest class" not in page
    pair = se.compare(FRAME.assign(best=TRUE), entities=True, label="tags", prediction=["guess", "best"])
    assert pair.difference().value == pytest.approx(1 - EXPECTED["f1_micro"])


def test_an_empty_prediction_counts_as_wrong_on_request(call):
    line = "evaluate a.csv --label y --prediction answer --missing-is-wrong --json"
    printed = call(line, csv="y,answer\nA,A\nB,\nB,A\nC,C\n")
    assert_close(printed["metrics"], {"count": 4, "accuracy": 0.5, "coverage": 0.75})
    assert "--missing-is-wrong is for a model that predicts" in call(
        "evaluate b.csv --label y --score p --missing-is-wrong", status=2
    )


HEADS = se.Collection(
    {"toxic": se.BinaryEvaluator(), "intent": se.ConfusionMatrix(), "names": se.EntityEvaluator()}
)
COLUMNS = {
    "toxic": ("bad", "p"),
    "intent": {"y_true": "source", "y_pred": "said"},
    "names": ("tags", "guess"),
}
ROWS = FRAME.assign(bad=RANDOM.integers(2, size=80), p=RANDOM.random(80).round(3), said="news")


def test_each_member_of_a_collection_reads_its_own_columns(call):
    ROWS.assign(bad=np.where(ROWS.bad, "yes", "no"))[:40].to_csv("one.csv")
    ROWS[40:].to_parquet("other.parquet")
    found = files.evaluate(["one.csv", "other.parquet"], se.Sliced(HEADS), members=COLUMNS, by="source")
    batch = {"toxic": (ROWS.bad, ROWS.p), "intent": (ROWS.source, ROWS.said), "names": (TRUE, PREDICTED)}
    assert_close(
        found.compute().to_dict(), filled(se.Sliced(HEADS), batch, by=ROWS[["source"]]).compute().to_dict()
    )

    found.save("heads.state")
    printed = call("merge heads.state --html heads.html --require intent/accuracy>=0.5")
    assert "slice count toxic/roc_auc intent/accuracy names/f1_micro" in printed
    assert "Passed" in printed
    assert "F1 (micro) of names" in Path("heads.html").read_text("utf-8")


def test_compared_collections_read_a_column_for_each_model():
    template = se.Compared(se.Collection({"intent": se.ConfusionMatrix()}), ["old", "new"])
    members = {"intent": ("source", {"old": "said", "new": "right"})}
    found = files.evaluate(ROWS.assign(right=ROWS.source), template, members=members)
    assert found.compute().difference().value == 0.5


def test_a_member_s_bad_value_is_named_by_its_line_and_column(call):
    ROWS.assign(p=np.where(ROWS.id == 5, 7, ROWS.p)).to_csv("bad.csv")
    with pytest.raises(se.InputError, match="line 7: column 'p' is 7"):
        files.evaluate("bad.csv", HEADS, members=COLUMNS)
    with pytest.raises(se.InputError, match="Name each member's columns"):
        files.evaluate("bad.csv", HEADS)
