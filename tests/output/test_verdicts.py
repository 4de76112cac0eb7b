"""What a report opens with: the verdict on the model, the findings, and sentences that are true."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streameval as se
from streameval.output.compose import to_document
from streameval.output.results import Results
from streameval.output.verdicts import model_verdicts
from tests.output.frames import predictions

ROWS = predictions(3000)
BY_DAY = {"time": "day", "window": "1d", "reference": "2d"}
CLASSES, LABELS = {"score": ["a", "b", "c"]}, {"label": ["y", "other_y"], "multilabel": True}
REGRESSION, RANKING = {"label": "target", "regression": True}, {"label": "y", "query": "query"}


def page_of(results):
    return to_document(results, for_page=True)


@pytest.mark.parametrize(
    ("options", "claim"),
    [
        ({"label": "y", "score": "random"}, "does no better than chance"),
        ({"label": "y", "score": "inverted", "by": None}, "is worse than chance"),
        ({"label": "y", "score": "inverted", **BY_DAY}, "is worse than chance"),
        ({"label": "y", "score": "constant"}, "does no better than chance"),
        ({"label": "y", "prediction": "not_y"}, "is worse than chance"),
        ({"label": "shuffled_class", **CLASSES}, "is worse than always guessing the commonest class"),
        ({"label": "class", "prediction": "commonest"}, "does no better than always guessing"),
        ({"score": ["random", "constant"], **LABELS}, "does no better than chance"),
        ({"prediction": "random", **REGRESSION}, "does no better than predicting the mean"),
        (
            {"prediction": "too_high", **REGRESSION},
            "follows the targets, but in these rows it does no better",
        ),
        ({"prediction": "negated", **REGRESSION}, "is inverted"),
    ],
)
def test_a_useless_model_says_so_first_on_the_page_and_in_text(options, claim):
    results = se.evaluate(ROWS, **{"by": "group", **options}, require="count>0")
    first = page_of(results).statements[0]
    assert (first.text.startswith(f"The model {claim}"), first.tone) == (True, "bad")
    assert repr(results).startswith(first.text)
    assert results.to_markdown().split("\n- ")[1].startswith(first.text)


@pytest.mark.parametrize(
    ("options", "claim", "tone"),
    [
        ({"label": "y", "score": "good"}, "is clearly better than chance.", "good"),
        ({"label": "y", "score": "inverted", "weight": "weight"}, "is worse than chance", "bad"),
        ({"label": "class", **CLASSES}, "is clearly better than always guessing", "good"),
        ({"label": "rare", "prediction": "eager"}, "beats chance, but its accuracy is below", "warning"),
        ({"score": ["good", "random"], **LABELS}, "better than chance on 1 of the 2 labels", "warning"),
        ({"prediction": "close", **REGRESSION}, "is clearly better than predicting the mean", "good"),
        ({"score": "good", **RANKING}, "is clearly better than chance", "good"),
        ({"score": "random", **RANKING}, "does no better than chance", "bad"),
        ({"score": "inverted", **RANKING}, "is worse than chance", "bad"),
        ({"label": "zero", "score": "good"}, "No row is positive", "warning"),
        (
            {"label": "constant", "prediction": "close", "regression": True},
            "Every target is the same",
            "warning",
        ),
        ({"value": "constant"}, "Mean score is 0.500.", "plain"),
    ],
)
def test_every_kind_of_model_gets_its_verdict(options, claim, tone):
    first = page_of(se.evaluate(ROWS, **options)).statements[0]
    assert (claim in first.text, first.tone) == (True, tone)


def test_a_retriever_that_misses_relevant_items_is_not_called_inverted():
    ranker = se.Resampled(se.RankingEvaluator(k=[None]))
    scores = np.tile([0.9, 0.8, 0.7, -np.inf, -np.inf, -np.inf], (60, 1))
    relevant = np.tile([1, 0, 0, 1, 1, 0], (60, 1))
    relevant[::2, -1] = 1
    ranker.update(relevant, scores)
    assert ranker.compute().intervals["gauc"][1] < 0.45
    assert [verdict.tone for verdict in model_verdicts(Results.of(ranker))] == ["plain"]


def test_a_tagger_that_finds_nothing_and_the_worst_output_of_a_collection_come_first():
    tagger = se.EntityEvaluator()
    tagger.update([["B-LOC", "O"]], [["O", "O"]])
    assert repr(Results.of(tagger)).startswith("The model finds none of the entities.")
    both = se.Collection({"fine": se.BinaryEvaluator(), "broken": se.BinaryEvaluator()})
    both.update({"fine": (ROWS.y, ROWS.good), "broken": (ROWS.y, ROWS.inverted)})
    assert [statement.text for statement in page_of(Results.of(both)).statements] == [
        "The output 'broken' is worse than chance.",
        "The output 'fine' is clearly better than chance.",
    ]


def test_a_comparison_says_first_that_the_winner_is_no_better_than_chance():
    statements = page_of(se.compare(ROWS, label="y", score=["inverted", "random"])).statements
    assert [statement.text for statement in statements] == [
        "inverted is worse than chance.",
        "random does no better than chance.",
        "random is better than inverted on ROC AUC.",
    ]


def test_copies_of_a_few_rows_are_no_evidence_once_their_unit_is_named():
    few = predictions(40).assign(user=range(40))
    copies = pd.concat([few] * 100)
    options = {"label": "y", "score": "random"}
    assert not page_of(se.evaluate(copies, **options)).statements[0].text.startswith("These rows do not show")
    assert (
        page_of(se.evaluate(copies, **options, unit="user"))
        .statements[0]
        .text.startswith("These rows do not show")
    )


CHANCE_MODELS = {
    "scores": (se.BinaryEvaluator, lambda random, rows: (random.random(rows) < 0.3, random.random(rows))),
    "rare labels": (se.ConfusionMatrix, lambda random, rows: (random.random((2, rows)) < 0.05) * 1),
    "many classes": (se.ConfusionMatrix, lambda random, rows: random.integers(0, 30, (2, rows))),
    "many labels": (
        lambda: se.MultilabelEvaluator(5),
        lambda random, rows: (random.random((rows, 5)) < 0.1, random.random((rows, 5))),
    ),
    "regression": (se.RegressionEvaluator, lambda random, rows: random.lognormal(size=(2, rows))),
}


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("name", CHANCE_MODELS)
def test_chance_is_seldom_called_better_than_chance_or_inverted(name, rows):
    (build, draw), random, runs = CHANCE_MODELS[name], np.random.default_rng(rows), 60
    wrong = 0
    for _ in range(runs):
        evaluator = build()
        evaluator.update(*draw(random, rows))
        (verdict,) = model_verdicts(Results(evaluator, evaluator.compute()))
        wrong += bool(re.search("clearly better|barely|beats chance|inverted", verdict.text + verdict.detail))
    assert wrong <= stats.binom.ppf(0.995, runs, 0.03)


def test_a_report_has_both_the_changes_and_the_weak_slices():
    is_spoiled = (ROWS.group == "x") & (ROWS.index % 2 == 0) | (ROWS.group == "z") & (
        ROWS.day == ROWS.day.max()
    )
    rows = ROWS.assign(score=ROWS.good.mask(is_spoiled, ROWS.random))
    results = se.evaluate(rows, label="y", score="score", by="group", **BY_DAY, fail_on_findings=True)
    assert (results.findings[0].value, results.weak_slices[0].value) == ("z", "x")
    page = "\n".join(f"{statement.topic}: {statement.text}" for statement in page_of(results).statements)
    assert "Changes since the reference: ROC AUC fell in group = z" in page
    assert "Weak slices: ROC AUC is lower in group = x" in page
    assert "Over the whole period, ROC AUC is lower in group = x" in repr(results)
    assert json.loads(results.to_json())["weak_slices"][0]["value"] == "x"
    assert results.checks[0].reason.startswith("there is 1 finding.")


def test_no_findings_is_said_only_of_what_was_tested():
    def said(rows, **options):
        page = page_of(se.evaluate(rows, label="y", score="good", **options))
        return " ".join([*(statement.text for statement in page.statements), *page.caveats])

    assert "No findings: Recall is not clearly lower in any of 3 slices." in said(
        ROWS, by="group", key="recall"
    )
    assert "No findings" not in said(ROWS[:20], by="group") + said(ROWS)
    assert "Changes over time were not looked for" in said(ROWS, time="day", window="1d")


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    "options",
    [
        {"label": "y", "score": "constant", "require": ["roc_auc>=0.9", "group/*/log_loss<1"]},
        {"label": "zero", "score": "good", "weight": "weight"},
        {"label": "class", **CLASSES},
        {"score": ["good", "random"], **LABELS},
        {"prediction": "constant", **REGRESSION},
        {"score": "good", **RANKING},
    ],
    ids=str,
)
def test_the_sentences_on_a_few_odd_rows_have_no_key_and_no_nan(options, count):
    page = page_of(se.evaluate(ROWS[:count], by="group", **options))
    sentences = [*page.scope, *page.caveats, *page.notes]
    sentences += [part for said in page.statements for part in (said.text, said.detail, *said.notes)]
    sentences += [part for table in page.tables for part in (table.explanation, *table.notes)]
    assert [
        text for text in sentences if re.search(r"\bnan\b|\b1 rows|roc_auc|_loss|_rate|mcc|_macro", text)
    ] == []


def test_users_names_that_look_like_keys_are_left_alone():
    rows = pd.DataFrame({"y": ["log_loss", "f1", "f1"], "guess": "f1"})
    notes = page_of(se.evaluate(rows, label="y", prediction="guess")).notes
    assert "Never predicted, so their Precision counts as 0 in the averages: 'log_loss'." in notes


def test_a_clear_drop_from_a_saved_baseline_comes_first_with_the_slice_that_lost_most(tmp_path):
    se.evaluate(ROWS, label="y", score="good", by="group", save=tmp_path / "last.state")
    rows = ROWS.assign(score=ROWS.good.mask(ROWS.group == "z", ROWS.random))
    page = page_of(se.evaluate(rows, label="y", score="score", by="group", baseline=tmp_path / "last.state"))
    assert (page.statements[0].topic, page.statements[0].tone) == ("Against the baseline", "bad")
    assert [row[0] for row in page.tables[0].rows[:2]] == ["all rows", "group = z"]
