"""A gate that limits only the good side of a difference would pass every broken model."""

import pytest

import streameval as se
from tests.output.frames import predictions

ROWS, PAIR = predictions(600), {"label": "y", "score": ["good", "random"]}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("delta_log_loss>=-0.01", "delta_log_loss<=0.01"),
        ("overall/delta_roc_auc<0", "overall/delta_roc_auc>0"),
        ("group/*/delta_error_rate>0.02", "group/*/delta_error_rate<-0.02"),
    ],
)
def test_a_reversed_requirement_is_refused_with_the_one_that_stops_a_worse_model(written, meant):
    with pytest.raises(se.InputError, match="would pass a much worse model") as caught:
        se.compare(ROWS, **PAIR, by="group", require=written)
    assert f"Write '{meant}'" in str(caught.value)
    assert not se.compare(ROWS, **PAIR, by="group", require=meant).passed


def test_it_is_refused_against_a_baseline_too():
    baseline = se.evaluate(ROWS, label="y", score="good").accumulator
    with pytest.raises(se.InputError, match="a higher roc_auc is better"):
        se.evaluate(ROWS, label="y", score="random", baseline=baseline, require="delta_roc_auc<=0.01")


def test_both_sides_may_be_limited_and_so_may_a_metric_with_no_good_direction():
    require = ["delta_log_loss>=-0.01", "delta_log_loss<=0.01", "delta_selection_rate>=-1"]
    assert [check.passed for check in se.compare(ROWS, **PAIR, require=require).checks] == [True, False, True]
