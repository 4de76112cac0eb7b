import math

import pytest

import streameval as se
from streameval.registry.metrics import Scale, describe
from tests.checks import filled, model_scores, sigmoid
from tests.golden.recipes import RECIPES, cook, result_of

RANGES = {Scale.SHARE: (0, 1), Scale.AREA: (0, 1), Scale.SIGNED: (-1, 1), Scale.REAL: (-math.inf, math.inf)}
RANGES[Scale.AT_MOST_ONE] = -math.inf, 1


def test_every_key_has_a_description_and_values_on_its_scale():
    reports = [result_of(cook(name)) for name in RECIPES if not name.startswith(("user", "subclass"))]
    reports += [cook("binary").best_threshold(), *cook("multiclass").per_class().values()]
    reports += [cook("windowed").compute(60).overall, se.drift(cook("distribution"), cook("distribution"))]
    values = [(key.rpartition("/")[2], value) for report in reports for key, value in report.items()]
    assert {key for key, _ in values if describe(key).scale is Scale.UNKNOWN} == set()
    for key, value in values:
        low, high = RANGES.get(describe(key).scale, (0, math.inf))
        assert math.isnan(value) or low <= value <= high + 1e-12, key


@pytest.mark.parametrize("template", [se.BinaryEvaluator(at_fpr=[0.1], at_top=[0.1]), se.RankingEvaluator()])
def test_each_direction_is_the_way_that_a_better_model_moves(template):
    labels, logits = (array.reshape(-1, 20) for array in model_scores(4000))
    good, bad = (filled(template.fresh(), labels, sigmoid(scores)).compute() for scores in (logits, -logits))
    directed = [key for key in good if describe(key).higher_is_better is not None and key != "ks"]
    assert len(directed) > 15
    assert [key for key in directed if (good[key] > bad[key]) != describe(key).higher_is_better] == []
