"""A regression and a `Mean` in the training adapters, and a real language model on two prompts."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate

import streameval as se
from streameval.integrations import lightgbm, xgboost
from streameval.integrations.sklearn import scorer
from streameval.integrations.transformers import compute_metrics

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
Y = (0.5 + 0.1 * X[:, 0] + 0.05 * RANDOM.normal(size=400)).astype(np.float32)  # They look like probabilities.


def test_a_scorer_equals_scikit_learns():
    ours = cross_validate(Ridge(), X, Y, scoring=scorer(se.RegressionEvaluator(), ["neg_mae", "r2"]))
    theirs = cross_validate(Ridge(), X, Y, scoring=["neg_mean_absolute_error", "r2"])
    assert ours["test_neg_mae"] == pytest.approx(theirs["test_neg_mean_absolute_error"])
    assert ours["test_r2"] == pytest.approx(theirs["test_r2"])


def test_xgboost_stops_at_the_round_with_the_lowest_error():
    metric = xgboost.metric(se.RegressionEvaluator(), "wape")
    model = pytest.importorskip("xgboost").XGBRegressor(eval_metric=metric, early_stopping_rounds=5, n_jobs=1)
    model.fit(X[:300], Y[:300], eval_set=[(X[300:], Y[300:])], verbose=False)
    expected = abs(model.predict(X[300:]) - Y[300:]).sum() / Y[300:].sum()
    assert min(model.evals_result()["validation_0"]["wape"]) == pytest.approx(expected, abs=1e-5)


def test_lightgbm_stops_at_the_round_with_the_highest_r2():
    model = pytest.importorskip("lightgbm").LGBMRegressor(
        metric="None", early_stopping_rounds=5, verbose=-1, n_jobs=1
    )
    metric = lightgbm.metric(se.RegressionEvaluator(), "r2")
    model.fit(X[:300], Y[:300], eval_X=X[300:], eval_y=Y[300:], eval_metric=metric)
    expected = metrics.r2_score(Y[300:], model.predict(X[300:]))
    assert max(model.evals_result_["valid_0"]["r2"]) == pytest.approx(expected, abs=1e-5)


def test_the_trainers_outputs_are_numbers_and_minus_100_is_a_target():
    targets, outputs = np.append(Y[1:], -100), Y[::-1, None]
    logged = compute_metrics(se.RegressionEvaluator(), "mae")((outputs, targets))
    assert logged == {"mae": pytest.approx(metrics.mean_absolute_error(targets, outputs))}


def test_lightnings_metrics_take_tensors_of_a_regression_and_of_values():
    torch = pytest.importorskip("torch")
    pytest.importorskip("lightning")
    from streameval.integrations.lightning import Metrics

    targets, outputs = torch.from_numpy(Y), torch.tensor(X[:, :1], requires_grad=True)
    errors, losses = Metrics(se.RegressionEvaluator(), "rmse"), Metrics(se.Mean(), "mean")
    for rows in (slice(100), slice(100, None)):
        errors.update(targets[rows], outputs[rows])
        losses.update(outputs[rows])
    assert float(errors["rmse"].compute()) == pytest.approx(metrics.root_mean_squared_error(Y, X[:, 0]))
    assert float(losses["mean"].compute()) == pytest.approx(X[:, 0].mean())


@pytest.mark.filterwarnings("ignore")  # The hub's client and the model's libraries have their own.
def test_the_example_compares_two_prompts_of_a_real_language_model(capsys):
    for package in ("torch", "transformers"):
        pytest.importorskip(package)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_prompts.py"))
    reviews, _, answers = zip(*example["ROWS"], strict=True)
    old, new = (
        np.array(example["are_right"](own, reviews, answers), float) for own in example["PROMPTS"].values()
    )
    assert min(old.mean(), new.mean()) > 0.7
    assert re.findall(r"right on (\d+)%", capsys.readouterr().out) == [
        f"{own.sum():.0f}" for own in (old, new)
    ]
    # Each opinion has two rows, so a paired test of the opinions' means is the truth.
    test = stats.ttest_rel(*(own.reshape(-1, 2).mean(axis=1) for own in (new, old)))
    difference = example["comparison"].difference()
    assert difference.value == pytest.approx(new.mean() - old.mean())
    assert (difference.low, difference.high) == pytest.approx(test.confidence_interval(), abs=0.025)
