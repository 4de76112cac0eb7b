"""Tests of real searches in scikit-learn, and of real early stopping in XGBoost and LightGBM."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from sklearn import datasets
from sklearn import metrics as sk
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import streameval as se
from streameval.integrations import lightgbm, xgboost
from streameval.integrations.sklearn import scorer

# THREE and TWO are labels of three and of two classes, and TAGS are multilabel rows.
X, THREE = datasets.make_classification(600, 8, n_informative=4, n_classes=3, flip_y=0.2, random_state=0)
TWO, NAMES = (THREE == 1).astype(int), np.array(["emu", "cat", "dog"])
TAGS = np.column_stack([TWO, X[:, 0] > 0, THREE == 2]).astype(int)
WEIGHTS = np.arange(600) % 4 + 0.5
LINEAR, FOREST = LogisticRegression(), RandomForestClassifier(5, random_state=0)


@pytest.mark.parametrize(
    ("estimator", "labels", "template", "key", "theirs"),
    [
        (LINEAR, TWO, se.BinaryEvaluator(), "roc_auc", "roc_auc"),
        (LINEAR, TWO, se.BinaryEvaluator(), "log_loss", "neg_log_loss"),
        (LINEAR, TWO, se.BinaryEvaluator(score_type="logit"), "neg_brier_score", "neg_brier_score"),
        (LINEAR, NAMES[TWO], se.BinaryEvaluator(pos_label="cat"), "log_loss", "neg_log_loss"),
        (
            LinearSVC(),
            NAMES[TWO],
            se.BinaryEvaluator(score_type="raw", pos_label="cat"),
            "roc_auc",
            "roc_auc",
        ),
        (LinearSVC(), THREE, se.MulticlassEvaluator(3, score_type="raw"), "f1_macro", "f1_macro"),
        (LinearSVC(), NAMES[THREE], se.ConfusionMatrix(), "mcc", "matthews_corrcoef"),
        (LINEAR, NAMES[THREE], se.MulticlassEvaluator(NAMES), "roc_auc_macro", "roc_auc_ovr"),
        (LINEAR, THREE, se.MulticlassEvaluator(4, score_type="logit"), "log_loss", "neg_log_loss"),
        (OneVsRestClassifier(LINEAR), TAGS, se.MultilabelEvaluator(3), "roc_auc_macro", "roc_auc"),
        (FOREST, TAGS, se.MultilabelEvaluator(3), "average_precision_macro", "average_precision"),
        (DummyClassifier(), TWO, se.BinaryEvaluator(), "mcc", "matthews_corrcoef"),
    ],
)
def test_a_scorer_equals_scikit_learns(estimator, labels, template, key, theirs):
    scoring = {"ours": pickle.loads(pickle.dumps(scorer(template, key))), "theirs": theirs}
    scores = cross_validate(estimator, X, labels, cv=2, scoring=scoring, error_score="raise")
    assert scores["test_ours"] == pytest.approx(scores["test_theirs"], abs=1e-9)


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_on_a_loss_picks_the_best_model_with_its_weights(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        estimator, theirs = LogisticRegression(), sk.get_scorer("neg_log_loss")
        if routing:
            estimator.set_fit_request(sample_weight=True)
            theirs.set_score_request(sample_weight=True)
        ours, theirs = (
            GridSearchCV(estimator, {"C": [1e-5, 1]}, cv=2, **options).fit(X, TWO, sample_weight=WEIGHTS)
            for options in (
                {"scoring": scorer(se.BinaryEvaluator(), ["roc_auc", "log_loss"]), "refit": "neg_log_loss"},
                {"scoring": theirs},
            )
        )
    assert (ours.best_params_, ours.best_score_) == ({"C": 1}, pytest.approx(theirs.best_score_))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scorer(se.BinaryEvaluator(), "prevalence"), "Neither a higher nor a lower"),
        (lambda: scorer(se.BinaryEvaluator(), ["auc"]), "reports no 'auc'"),
        (
            lambda: scorer(se.BinaryEvaluator(), "roc_auc")(LinearSVC().fit(X, TWO), X, TWO),
            "no predict_proba",
        ),
        (lambda: scorer(se.BinaryEvaluator(), "f1")(LINEAR.fit(X, THREE), X, THREE), "takes two"),
        (
            lambda: scorer(se.MulticlassEvaluator(2), "log_loss")(LINEAR.fit(X, THREE), X, THREE),
            "template has",
        ),
        (
            lambda: scorer(se.BinaryEvaluator(), "log_loss", higher_is_better=True),
            "A lower log_loss is better",
        ),
        (lambda: xgboost.metric(se.BinaryEvaluator(), ["f1"]), "one report key"),
        (lambda: lightgbm.metric(se.RankingEvaluator(), "ndcg")(TWO, X[:, 0]), "no query groups"),
        (lambda: lightgbm.metric(se.ConfusionMatrix(), "mcc")(TWO, X[:, 0]), "margins"),
    ],
)
def test_what_cannot_be_scored_says_why(call, message):
    with pytest.raises(se.InputError, match=message):
        call()


def train_xgboost(metric, labels, weights, api):
    """Train with early stopping, and return the logged values, the best round and its held-out scores."""
    xgb = pytest.importorskip("xgboost")
    if api == "fit":
        model = xgb.XGBClassifier(eval_metric=metric, early_stopping_rounds=5, max_depth=2, n_jobs=1)
        weighted = {} if weights is None else {"sample_weight_eval_set": [weights]}
        model.fit(X[:300], labels[:300], eval_set=[(X[300:], labels[300:])], verbose=False, **weighted)
        return model.evals_result()["validation_0"], model.best_iteration, model.predict_proba(X[300:])
    objective = (
        {"objective": "multi:softprob", "num_class": 3}
        if labels.max() > 1
        else {"objective": "binary:logistic"}
    )
    held_out = xgb.DMatrix(X[300:], labels[300:], weight=weights)
    model = xgb.train(
        objective | {"max_depth": 2, "nthread": 1},
        xgb.DMatrix(X[:300], labels[:300]),
        100,
        evals=[(held_out, "val")],
        custom_metric=metric,
        early_stopping_rounds=5,
        evals_result=(history := {}),
        verbose_eval=False,
    )
    return history["val"], model.best_iteration, model[: model.best_iteration + 1].predict(held_out)


def train_lightgbm(metric, labels, weights, api):
    """Train with early stopping, and return the logged values, the best round and its held-out scores."""
    lgb = pytest.importorskip("lightgbm")
    settings = {"metric": "None", "verbose": -1, "num_leaves": 4, "n_jobs": 1, "learning_rate": 0.3}
    callbacks = [lgb.early_stopping(5, verbose=False), lgb.record_evaluation(history := {})]
    if api == "fit":
        model = lgb.LGBMClassifier(**settings).fit(
            X[:300],
            labels[:300],
            eval_X=X[300:],
            eval_y=labels[300:],
            eval_sample_weight=[weights],
            eval_metric=metric,
            callbacks=callbacks,
        )
        model = model.booster_
    else:
        settings |= (
            {"objective": "multiclass", "num_class": 3} if labels.max() > 1 else {"objective": "binary"}
        )
        held_out = lgb.Dataset(X[300:], labels[300:], weight=weights)
        rows = lgb.Dataset(X[:300], labels[:300])
        model = lgb.train(settings, rows, valid_sets=[held_out], feval=metric, callbacks=callbacks)
    return history["valid_0"], model.best_iteration - 1, model.predict(X[300:])


@pytest.mark.parametrize("api", ["train", "fit"])
@pytest.mark.parametrize(("adapter", "run"), [(xgboost, train_xgboost), (lightgbm, train_lightgbm)])
@pytest.mark.parametrize(
    ("template", "key", "labels", "weights", "oracle"),
    [
        (se.BinaryEvaluator(), "roc_auc", TWO, None, sk.roc_auc_score),
        (se.BinaryEvaluator(), "average_precision", TWO, WEIGHTS[300:], sk.average_precision_score),
        (se.MulticlassEvaluator(3), "log_loss", THREE, WEIGHTS[300:], sk.log_loss),
        (se.ConfusionMatrix(), "mcc", TWO, None, lambda y, p, **_: sk.matthews_corrcoef(y, p > 0.5)),
    ],
)
def test_early_stopping_keeps_the_best_round(adapter, run, api, template, key, labels, weights, oracle):
    history, best, probabilities = run(adapter.metric(template, key), labels, weights, api)
    values, probabilities = (
        history[key],
        probabilities[:, 1] if probabilities.shape[1:] == (2,) else probabilities,
    )
    assert 0 < best == (np.argmin if key == "log_loss" else np.argmax)(values) == len(values) - 6
    # XGBoost keeps six places.
    assert values[best] == pytest.approx(oracle(labels[300:], probabilities, sample_weight=weights), abs=1e-6)


@pytest.mark.parametrize("booster", ["xgboost", "lightgbm"])
def test_rankers_are_scored_by_query_with_their_weights(booster):
    package, template = pytest.importorskip(booster), se.RankingEvaluator(k=5, empty_queries="zero")
    sizes, weights, history = [10, 30] * 15, WEIGHTS[:30], {}
    if booster == "xgboost":
        rows = package.DMatrix(X, THREE, group=sizes, weight=weights)
        metric = xgboost.metric(template, "ndcg_at_5")
        options = {
            "evals": [(rows, "val")],
            "custom_metric": metric,
            "evals_result": history,
            "verbose_eval": False,
        }
        scores = package.train({"objective": "rank:ndcg", "max_depth": 2}, rows, 3, **options).predict(rows)
        with pytest.raises(se.InputError, match=r"xgboost\.train"):
            package.XGBRanker(eval_metric=metric).fit(
                X, THREE, group=sizes, eval_set=[(X, THREE)], eval_group=[sizes]
            )
    else:
        rows = package.Dataset(X, THREE, group=sizes, weight=weights.repeat(sizes))
        options = {
            "feval": lightgbm.metric(template, "ndcg_at_5"),
            "callbacks": [package.record_evaluation(history)],
        }
        settings = {"objective": "lambdarank", "verbose": -1, "num_leaves": 4}
        scores = package.train(settings, rows, 3, [rows], ["val"], **options).predict(X)
    queries = zip(*(np.split(column, np.cumsum(sizes)[:-1]) for column in (THREE, scores)), strict=True)
    expected = np.average(
        [sk.ndcg_score([grades], [ranked], k=5) for grades, ranked in queries], weights=weights
    )
    assert history["val"]["ndcg_at_5"][-1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("key", ["recall", "f1", "accuracy"])
def test_keys_of_predicted_labels_follow_the_estimators_own_decisions(key):
    rows, labels = make_classification(300, 8, weights=[0.7], flip_y=0.1, random_state=0)
    for model in (
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
        KNeighborsClassifier(2),
        SVC(),
    ):
        ours, theirs = (
            cross_val_score(model, rows, labels, cv=3, scoring=scoring)
            for scoring in (scorer(se.BinaryEvaluator(), key), key)
        )
        assert ours == pytest.approx(theirs)


def test_scores_of_pairs_of_classes_are_refused():
    model = SVC(decision_function_shape="ovo").fit(rows := np.eye(3), labels := [0, 1, 2])
    with pytest.raises(se.InputError, match="pairs of classes"):
        scorer(se.MulticlassEvaluator(3, score_type="raw"), "roc_auc_macro")(model, rows, labels)


class Mistakes(se.Accumulator):
    """A user's accumulator, with one key whose direction is unknown and one whose direction is known."""

    def __init__(self):
        super().__init__()
        self.wrong = 0

    def update(self, y_true, y_pred):
        self.wrong += int(np.sum(y_true != y_pred))

    def _merge(self, other):
        self.wrong += other.wrong

    def compute(self):
        return {"mistakes": self.wrong, "error_rate": self.wrong / 600}


@pytest.mark.parametrize("adapter", [scorer, xgboost.metric, lightgbm.metric])
def test_a_key_with_no_known_direction_is_refused(adapter):
    with pytest.raises(se.InputError, match="higher_is_better=False"):
        adapter(Mistakes(), "mistakes")


def test_a_scorer_takes_a_direction_from_its_argument_or_from_neg():
    model = LogisticRegression().fit(X, TWO)
    wrong = np.sum(model.predict(X) != TWO)
    assert scorer(Mistakes(), "neg_mistakes")(model, X, TWO) == -wrong
    assert scorer(Mistakes(), "mistakes", higher_is_better=True)(model, X, TWO) == wrong
    for stated in (False, {"mistakes": False}):
        scores = scorer(Mistakes(), ["mistakes", "error_rate"], higher_is_better=stated)(model, X, TWO)
        assert scores == {"neg_mistakes": -wrong, "neg_error_rate": -wrong / 600}


@pytest.mark.parametrize(("adapter", "run"), [(xgboost, train_xgboost), (lightgbm, train_lightgbm)])
def test_early_stopping_follows_a_stated_direction(adapter, run):
    history, best, _ = run(adapter.metric(Mistakes(), "mistakes", higher_is_better=False), TWO, None, "train")
    assert 0 < best == np.argmin(history["mistakes"])


def precision_of(label):
    return lambda y, model: sk.precision_score(y, model.predict(X), labels=[label], average="macro")


def log_loss(y, model):
    return sk.log_loss(y, model.predict_proba(X))


@pytest.mark.parametrize(
    ("labels", "template", "key", "oracle"),
    [
        (TWO + 1, se.BinaryEvaluator(pos_label=1), "precision", precision_of(1)),
        (TWO + 1, se.BinaryEvaluator(pos_label=2), "precision", precision_of(2)),
        (TWO + 1, se.BinaryEvaluator(), "precision", precision_of(2)),
        (TWO + 1, se.ConfusionMatrix(pos_label=1), "precision", precision_of(1)),
        (TWO, se.BinaryEvaluator(pos_label=0), "precision", precision_of(0)),
        (NAMES[TWO], se.BinaryEvaluator(pos_label="cat"), "precision", precision_of("cat")),
        (THREE + 1, se.MulticlassEvaluator([1, 2, 3], average_over=[1]), "precision_macro", precision_of(1)),
        (NAMES[TWO], se.BinaryEvaluator(), "log_loss", log_loss),
        (THREE + 1, se.MulticlassEvaluator(3), "log_loss", log_loss),
        (THREE, se.MulticlassEvaluator([2, 0, 1]), "log_loss", log_loss),
        (NAMES[THREE], se.MulticlassEvaluator(NAMES), "log_loss", log_loss),
    ],
)
@pytest.mark.filterwarnings("ignore:.*'eval_set' is deprecated")
def test_lightgbms_classifier_is_scored_by_the_users_labels(labels, template, key, oracle):
    model = pytest.importorskip("lightgbm").LGBMClassifier(
        n_estimators=10, num_leaves=8, verbose=-1, n_jobs=1
    )
    ways = [{"eval_set": [(X, labels)]}, {"eval_X": X, "eval_y": labels}]
    for way in ways[:1] if labels.dtype.kind == "U" else ways:  # LightGBM takes no text in eval_y.
        model.fit(X, labels, **way, eval_metric=lightgbm.metric(template, key))
        assert model.evals_result_.popitem()[1][key][-1] == pytest.approx(oracle(labels, model))


@pytest.mark.filterwarnings("ignore:.*'eval_set' is deprecated")
def test_lightgbm_does_not_choose_which_word_is_positive():
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1)
    metric = lightgbm.metric(se.BinaryEvaluator(), "average_precision")
    with pytest.raises(se.InputError, match="depends on which is positive"):
        model.fit(X, NAMES[TWO], eval_set=[(X, NAMES[TWO])], eval_metric=metric)


def on_xgboost_workers(metric, shards):
    """Return each worker's last value, or its error, and the model's scores for all rows."""
    xgb = pytest.importorskip("xgboost")
    tracker = xgb.tracker.RabitTracker(n_workers=len(shards), host_ip="127.0.0.1", timeout=60)
    tracker.start()

    def work(shard):
        with xgb.collective.CommunicatorContext(**tracker.worker_args()):
            options = {"custom_metric": metric, "evals_result": (history := {}), "verbose_eval": False}
            settings = {"objective": "binary:logistic", "nthread": 1, "disable_default_eval_metric": True}
            try:
                model = xgb.train(
                    settings, xgb.DMatrix(X, TWO), 2, evals=[(xgb.DMatrix(**shard), "val")], **options
                )
            except se.InputError as error:
                return error, None
            return history["val"][metric.__name__][-1], model.inplace_predict(X)

    with ThreadPoolExecutor(len(shards)) as pool:
        values, scores = zip(*pool.map(work, shards), strict=True)
    tracker.wait_for()
    return values, scores[0]


@pytest.mark.filterwarnings("ignore:.*Empty dataset")
def test_xgboosts_workers_all_get_the_value_of_all_rows():
    shards = [{"data": X[rows], "label": TWO[rows]} for rows in (TWO == 0, TWO == 1, TWO == 2)]
    values, scores = on_xgboost_workers(xgboost.metric(se.BinaryEvaluator(), "roc_auc"), shards)
    assert values == pytest.approx([sk.roc_auc_score(TWO, scores)] * 3, abs=1e-6)


def test_queries_of_different_workers_stay_apart():
    shards = [
        {"data": X[a:b], "label": TWO[a:b], "group": [20] * ((b - a) // 20)}
        for a, b in [(0, 100), (100, 600)]
    ]
    values, scores = on_xgboost_workers(
        xgboost.metric(se.RankingEvaluator(empty_queries="zero"), "ndcg"), shards
    )
    assert values == pytest.approx([sk.ndcg_score(TWO.reshape(30, 20), scores.reshape(30, 20))] * 2, abs=1e-6)


def test_a_refusal_on_one_worker_reaches_all():
    shards = [{"data": X, "label": labels} for labels in (TWO, THREE)]
    errors, _ = on_xgboost_workers(xgboost.metric(se.BinaryEvaluator(), "roc_auc"), shards)
    assert ["not 0 or 1" in str(error) for error in errors] == [True] * 2
