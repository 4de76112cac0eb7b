"""Two-class batches: what is refused and with which message, and which rows are dropped."""

import math
import pickle
import re

import numpy as np
import pytest

import streameval as se
from tests.checks import assert_close, filled, report_of

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("batch", "settings", "message"),
    [
        (([0, 1], [0.5, 2.31]), {}, "y_score[1] is 2.31, which is not a probability"),
        (([0, 1], np.float32([-0.002, 9])), {}, "y_score[0] is -0.002, which is not a probability"),
        (([0], np.float32([1.001])), {}, "not a probability"),
        ((0, np.float32(1.001)), {}, "y_score is 1.001, which is not a probability"),
        ((1, INF), {}, "y_score is inf"),
        ((1, NAN), {"score_type": "raw"}, "y_score is nan, which is a missing value"),
        ((1, 2**53 + 1), {"score_type": "raw"}, "precision of float64"),
        ((1, 10**400), {"score_type": "raw"}, "precision of float64"),
        (([0, 1], [0.5, 2**53 + 1]), {"score_type": "raw"}, "y_score[1] is 9007199254740993"),
        (([0, 1], [0.5, "0.7"]), {}, "y_score[1] is '0.7', which is not a real number"),
        (([0], [1j]), {}, "not a real number"),
        (([0], np.array(["2020-01-01"], "datetime64[ns]")), {"score_type": "raw"}, "not a real number"),
        (([[0, 1], [1, 1]], [[0, 1], [NAN, 1]]), {}, "y_score[1, 0] is nan"),
        (([0, 1, 1], [[0, 1], [1, 0], [7, 0]]), {}, "y_score[2, 0] is 7,"),
        (([0], [[0.3, 0.3]]), {}, "y_score[0, :] sums to 0.6"),
        (([[0, 1], [1, 0]] * 8, [[0.3, 0.7]] * 16), {}, "looks one-hot"),
        (([[0, 1], [1, 0]] * 8, [[3, 7]] * 16), {"score_type": "logit"}, "looks one-hot"),
        ((np.ones((2, 4, 4)), np.ones((2, 1, 4, 4))), {}, "squeeze"),
        (([0], [[INF, INF]]), {"score_type": "logit"}, "y_score[0, :] is"),
        (([0, 1], [[0, 1], [1, 0]]), {"score_type": "raw"}, "Pass one column"),
        (([0, 1], [[0, 1], [1, 0]]), {"pos_label": 1}, "Pass one column"),
        (([0, 1, 2], [0.5] * 3), {}, "y_true[2] is 2, which is not 0 or 1"),
        ((np.int8([1, -1]), [0.5] * 2), {}, "y_true[1] is -1, which is not 0 or 1"),
        ((["0", "1"], [0.5] * 2), {}, "y_true[0] is '0', which is not 0 or 1"),
        (([0.3, 0.9], [0, 1]), {}, "y_true holds fractions"),
        (([0.3, 0.9], [0.1, 1]), {}, "y_true[0] is 0.3, which is not a class label"),
        (([2.0**60], [0.5]), {"pos_label": 1}, "which is not a class label"),
        (([0, {}], [0, 1]), {}, "y_true[1] is {}, which is not a class label"),
        (
            (["z", "b", "a"], [0.5] * 3),
            {"pos_label": "b"},
            "y_true[2] is 'a', a third label after 'b' and 'z'",
        ),
        ((["\x1b[2J"], [0.5]), {}, r"'\x1b[2J'"),
        (([0, 1], [0.5]), {}, "y_true has shape (2,), but y_score has shape (1,)"),
        ((1, [0.5, 0.5]), {}, "Nothing is broadcast"),
        (([0, 1], [[0.5, 0.5]]), {}, "Nothing is broadcast"),
        (([0, 1], [[0.2, 0.3, 0.5]] * 2), {}, "MulticlassEvaluator"),
        (([], [0.5]), {}, "shape (0,)"),
        (([0, 1], [[0.5], [0.5, 0.5]]), {}, "y_score cannot be read as an array"),
        (({0, 1}, [0.5, 0.5]), {}, "it is a set"),
        ((iter([0, 1]), [0.5, 0.5]), {}, "y_true cannot be read"),
        ((None, None), {}, "y_true is None"),
        (([0, 1], [0.5, 0.5], [1, -1]), {}, "sample_weight[1] is -1, which is not a weight"),
        (([0, 1], [0.5, 0.5], INF), {}, "sample_weight is inf"),
        (([9, 1], [0.5, 0.5], -1), {"ignore_label": 9}, "sample_weight is -1"),
        ((1, 0.5, 10**400), {}, "which is not a weight"),
        (([0, 1], [0.5, 0.5], [1]), {}, "sample_weight has shape (1,)"),
        (([9, 0, 1], [7, 0.5, 7]), {"ignore_label": 9}, "y_score[2] is 7.0"),
        (([0, 1], [NAN, 7]), {"missing": "skip"}, "y_score[1] is 7.0"),
    ],
)
def test_an_error_names_the_argument_the_place_the_value_and_a_remedy(batch, settings, message):
    with pytest.raises(se.InputError, match=re.escape(message)) as caught:
        report_of(*batch, **settings)
    assert len(str(caught.value).splitlines()) == 2
    assert isinstance(caught.value, ValueError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_third_label_is_refused_in_a_later_batch_and_after_a_restart():
    evaluator = se.BinaryEvaluator(pos_label=1)
    with pytest.raises(se.InputError):
        evaluator.update([5], [2.0])  # Refused, so 5 is not learned.
    evaluator.update(-1, 0.2)
    for same_state in (evaluator, evaluator.copy(), se.from_bytes(evaluator.to_bytes())):
        with pytest.raises(se.InputError, match="a third label after 1 and -1"):
            same_state.update(0, 0.2)


def test_ignored_rows_are_dropped_before_their_scores_are_checked():
    report = report_of(
        [255, 0, 255, 1], [NAN, 0.1, "pad", 0.9], [-1, 1, NAN, 1], ignore_label=255, missing="skip"
    )
    assert_close(report, {"count": 2, "skipped": 0, "accuracy": 1})


def test_ignoring_a_label_holds_for_single_events_too():
    evaluator = filled(filled(se.BinaryEvaluator(ignore_label=0), 0, 0.9), [0, 1], [0.9, 0.9])
    assert_close(evaluator.compute(), {"count": 1, "fp": 0})


def test_skipped_rows_are_counted_once_and_merge():
    evaluator = filled(se.BinaryEvaluator(missing="skip"), [NAN, 1, 0], [NAN, 0.9, NAN])
    evaluator.update(1, NAN)
    assert_close((evaluator + se.from_bytes(evaluator.to_bytes())).compute(), {"count": 2, "skipped": 6})


def test_two_logits_mean_their_difference():
    pairs = np.float32([[1e8, 0.5], [1e8, 1], [-INF, 3], [2, 1]])
    expected = report_of([0, 1, 1, 0], [0.5 - 1e8, 1 - 1e8, INF, -1], score_type="logit")
    assert report_of([[0], [1], [1], [0]], pairs, score_type="logit") == expected


@pytest.mark.parametrize("scores", [[], np.zeros((0, 1)), np.zeros((0, 2)), np.zeros(0, object)])
@pytest.mark.parametrize("weights", [None, 2, []])
def test_an_empty_batch_is_valid(scores, weights):
    assert report_of([], scores, weights, pos_label="a")["count"] == 0


def test_a_scalar_weight_applies_to_every_row():
    assert report_of([0, 1, 1], [0.2, 0.3, 0.9], 2.5) == report_of([0, 1, 1], [0.2, 0.3, 0.9], [2.5] * 3)
