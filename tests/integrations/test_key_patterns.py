"""`*` in an adapter's `keys` selects every key or slice that it matches."""

import pytest
from sklearn.metrics import recall_score

import streameval as se
from streameval.integrations.key_selection import KeySelection
from streameval.integrations.sklearn import scorer
from tests.evaluation.releases import release, state_of

ROWS = release(0, rows=60, slices=2, prevalence=0.5)
TEMPLATE = se.Sliced(se.BinaryEvaluator())
RECALLS = {
    f"country/{name}/recall": recall_score(rows.y, rows.p >= 0.5)
    for name, rows in ROWS.groupby("country", observed=True)
}


@pytest.mark.parametrize(
    ("keys", "selected"),
    [
        (["country/*/recall", "*/c0/recall", "count"], [*RECALLS, "count"]),
        ("*_auc", ["roc_auc"]),
        ("neg_country/*/recall", [f"neg_{key}" for key in RECALLS]),
        ("country/c1/t*", ["country/c1/tp", "country/c1/tn"]),
        (["count", "country/later/*"], ["count"]),
    ],
)
def test_a_star_stands_for_any_text_without_a_slash(keys, selected):
    assert list(KeySelection(TEMPLATE, keys).values(state_of(ROWS).compute())) == selected


def test_a_pattern_that_can_match_nothing_is_refused():
    for key in ("country/*/recal", "x*"):
        with pytest.raises(se.InputError, match="reports no"):
            KeySelection(TEMPLATE, key)
    with pytest.raises(se.InputError, match="The slice columns are 'country'"):
        KeySelection(TEMPLATE, "contry/*/recall").values(state_of(ROWS).compute())


def test_a_pattern_cannot_choose_a_model():
    with pytest.raises(se.InputError, match="Name each key in full"):
        scorer(se.BinaryEvaluator(), ["roc_*"], higher_is_better=True)
