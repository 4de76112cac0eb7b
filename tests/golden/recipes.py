"""What each golden file holds. `python -m tests.golden.recipes` writes those that are missing."""

import pickle
from pathlib import Path

import numpy as np

import streameval as se
from streameval.evaluators.collection import Collection
from streameval.evaluators.entities import EntityEvaluator
from streameval.integrations.on_device import OnDevice
from streameval.saving.migrations import current_version
from tests.golden import users

# Plain arithmetic, so that the rows are the same under every NumPy.
ROW = np.arange(60)
LABELS = (ROW * ROW % 7 < 2).astype(int)
CHANCES = (ROW * 37 % 41 + 10 * LABELS) / 50
LOGITS = np.where(ROW == 0, np.inf, 8 * CHANCES - 4)
DISTRIBUTIONS = np.transpose([CHANCES * 0.7, 0.8 - CHANCES * 0.8, 0.2 + CHANCES * 0.1])
WEIGHTS = ROW % 5 / 4
CROWDED = np.where(np.arange(540) < 440, 0.3 + 1e-9 * np.tile(CHANCES, 9), np.arange(540) % 100 / 101)
NAMES = np.array(["ham", "späm", "pad"])
TAGS, TAG_NUMBERS = ["O", "B-späm", "I-späm", "B-ham"], ROW * ROW % 13 % 4

RECIPES = {
    "binary": (se.BinaryEvaluator(), LABELS, CHANCES),
    "binary-binned": (
        se.BinaryEvaluator(score_type="logit", max_bins=9, threshold=-1),
        LABELS,
        LOGITS,
        WEIGHTS,
    ),
    "binary-exact": (se.BinaryEvaluator(exact=True, log_loss_eps=1e-7), LABELS, CHANCES.astype(np.float32)),
    "binary-named": (
        se.BinaryEvaluator(
            score_type="raw", pos_label="späm", ignore_label="pad", missing="skip", exact=True
        ),
        NAMES[np.where(ROW % 9, LABELS, 2)],
        np.where(ROW % 11, LOGITS, np.nan),
        WEIGHTS,
    ),
    "on-device": (OnDevice(se.BinaryEvaluator(max_bins=9)), LABELS, CHANCES),
    "binary-budgets": (se.BinaryEvaluator(at_fpr=[0.1], at_top=[0.25]), LABELS, CHANCES),
    "multiclass": (
        se.MulticlassEvaluator(NAMES, top_k=[2], max_bins=9),
        NAMES[ROW % 3],
        DISTRIBUTIONS,
        WEIGHTS,
    ),
    "multiclass-exact": (
        se.MulticlassEvaluator(3, score_type="logit", exact=True),
        ROW % 3,
        4 * DISTRIBUTIONS,
    ),
    "multiclass-vocabulary": (
        se.MulticlassEvaluator(5001, score_type="raw"),
        ROW[:4],
        np.eye(4, 5001)[[0, 1, 1, 3]],
    ),
    "multilabel": (
        se.MultilabelEvaluator(NAMES, ignore_label=2),
        ROW[:, None] // [1, 2, 5] % 3,
        DISTRIBUTIONS,
    ),
    "multilabel-thresholds": (
        se.MultilabelEvaluator(
            3, threshold=[0.2, 0.5, np.inf], beta=2, average_over=[0, 1], class_names=NAMES
        ),
        ROW[:, None] // [1, 2, 5] % 2,
        DISTRIBUTIONS,
    ),
    "mistakes": (se.Mistakes(3, pos_label="späm"), NAMES[LABELS], CHANCES, {"ids": ROW}),
    "log-loss-classes": (se.LogLoss(3), ROW % 3, DISTRIBUTIONS),
    "histogram": (se.ScoreHistogram(max_bins=12), LABELS, CHANCES),
    "buffer": (se.ScoreBuffer(), LABELS, LOGITS),
    "buffer-spilled": (se.ScoreBuffer(max_memory=100), *(np.tile(c, 20) for c in (LABELS, LOGITS, WEIGHTS))),
    "log-loss": (se.LogLoss(), LABELS, CHANCES, WEIGHTS),
    "matrix": (se.ConfusionMatrix(), NAMES[2 - ROW % 3], NAMES[ROW * ROW % 5 % 3], WEIGHTS),
    "matrix-binary": (se.ConfusionMatrix(2, pos_label=1), LABELS, CHANCES > 0.4),
    "ranking": (se.RankingEvaluator(), LABELS.reshape(-1, 4), CHANCES.reshape(-1, 4), WEIGHTS[:15]),
    "ranking-ids": (se.RankingEvaluator(k=2), ROW % 4, np.round(LOGITS), {"query_id": NAMES[ROW % 3]}),
    "distribution": (se.ScoreDistribution(max_bins=9), CHANCES, {"sample_weight": WEIGHTS}),
    "sliced": (
        se.Sliced(se.BinaryEvaluator()),
        LABELS,
        CHANCES,
        {"by": {"name": NAMES[ROW % 3], "odd": ROW % 2 > 0}},
    ),
    "windowed": (
        se.Windowed(se.Sliced(se.LogLoss()), size=20, step=10, keep=30),
        LABELS,
        CHANCES,
        {"time": ROW, "by": {"name": None}},
    ),
    "rolling": (se.RollingAUC(50), LABELS, LOGITS),
    "joiner": (se.LabelJoiner(se.Sliced(se.LogLoss()), 25, default_label=0, scores=se.ScoreDistribution()),),
    "sliced-windows": (
        se.Sliced(se.Windowed(se.BinaryEvaluator(pos_label="späm", max_bins=9), size=20, keep=30)),
        NAMES[LABELS],
        CHANCES,
        {"time": ROW, "by": {"third": ROW // 20}},
    ),
    "adaptive": (se.BinaryEvaluator(max_bins=48, adaptive=True), np.tile(LABELS, 9), CROWDED),
    "crowded": (se.BinaryEvaluator(max_bins=48), np.tile(LABELS, 9), CROWDED),
    "sliced-adaptive": (
        se.Sliced(se.ScoreHistogram(max_bins=48, adaptive=True)),
        np.tile(LABELS, 9),
        CROWDED,
        np.tile(WEIGHTS, 9),
        {"by": {"size": np.minimum(np.arange(540) // 20, 1)}},
    ),
    "sliced-classes": (
        se.Sliced(se.MulticlassEvaluator(3)),
        ROW % 3,
        DISTRIBUTIONS,
        {"by": {"half": ROW // 30}},
    ),
    "sliced-numbers": (  # One slice is kept as its rows, and the other is summarized.
        se.Sliced(se.RegressionEvaluator(max_bins=16)),
        ROW % 7 + 1.0,
        ROW % 5 + 0.5,
        WEIGHTS,
        {"by": {"size": np.minimum(ROW // 10, 1)}},
    ),
    "resampled": (se.Resampled(se.BinaryEvaluator(pos_label="späm")), NAMES[LABELS], CHANCES, WEIGHTS),
    "resampled-queries": (
        se.Resampled(se.RankingEvaluator(k=2), 4),
        ROW % 4,
        CHANCES,
        {"query_id": ROW // 3},
    ),
    "compared": (
        se.Compared(se.BinaryEvaluator(max_bins=9), ["old", "new"], 4),
        LABELS,
        {"old": CHANCES[::-1], "new": CHANCES},
        {"unit": [f"user {own}" for own in ROW // 2]},
    ),
    "compared-grouped": (
        se.Compared(se.BinaryEvaluator(), ["a", "b"]),
        np.tile(LABELS, 900),
        {"a": np.tile(CHANCES[::-1], 900), "b": np.tile(CHANCES, 900)},
        {},
    ),
    "sliced-matrix": (
        se.Sliced(se.ConfusionMatrix()),
        NAMES[ROW % 3],
        NAMES[LABELS],
        {"by": {"half": ROW // 30}},
    ),
    "windowed-ranking": (
        se.Windowed(se.RankingEvaluator(k=2), size=20, keep=None),
        ROW % 4,
        CHANCES,
        {"query_id": ROW // 7, "time": ROW},
    ),
    "crossed-months": (
        se.Windowed(se.Sliced(se.LogLoss(), cross=True), "1mo", None, timezone="Europe/Berlin"),
        LABELS,
        CHANCES,
        {"time": ROW * 86_000, "by": {"name": NAMES[ROW % 3], "odd": ROW % 2 > 0}},
    ),
    "regression": (
        se.RegressionEvaluator([0.9], max_bins=9),
        1e9 + ROW,
        1e9 + ROW + 8 * CHANCES - 4,
        WEIGHTS,
    ),
    "mean": (se.Mean(False, max_bins=9), CHANCES, {"sample_weight": WEIGHTS}),
    "compared-means": (
        se.Compared(se.Mean(), ["old", "new"], 4),
        {"old": CHANCES[::-1], "new": CHANCES},
        {"unit": ROW // 2},
    ),
    "matrix-abstaining": (
        se.ConfusionMatrix(missing="wrong"),
        NAMES[ROW % 3],
        np.where(ROW % 7, NAMES[LABELS], None),
        WEIGHTS,
    ),
    "entities": (
        EntityEvaluator("IOB2", classes=TAGS, missing="wrong"),
        np.where(ROW % 11, TAG_NUMBERS, -100).reshape(-1, 4),
        [None, *np.where(ROW % 7, TAG_NUMBERS, 0).reshape(-1, 4)[1:]],
        WEIGHTS[1:16],
    ),
    "collection": (
        Collection({"spam": se.BinaryEvaluator(max_bins=9), "name": se.ConfusionMatrix()}),
        {"members": {"spam": (LABELS, CHANCES, WEIGHTS), "name": (NAMES[ROW % 3], NAMES[LABELS])}},
    ),
    "user": (users.Money(0.6), LABELS, CHANCES, WEIGHTS),
    "user-wrapped": (
        se.Windowed(se.Sliced(users.Money()), size=20, keep=None),
        LABELS,
        CHANCES,
        {"amount": WEIGHTS, "time": ROW, "by": {"name": NAMES[ROW % 3]}},
    ),
    "subclass": (users.WithTotal(), LABELS, CHANCES),
    "subclass-sliced": (se.Sliced(users.WithTotal()), LABELS, CHANCES, {"by": {"odd": ROW % 2}}),
    "subclass-reading": (se.Sliced(users.WithPoints()), LABELS, CHANCES, {"by": {"odd": ROW % 2}}),
}
PICKLED = ("binary", "joiner", "user-wrapped", "subclass", "subclass-reading")


def feed(accumulator, name, again=False):
    """A dict at the end of a recipe holds keyword arguments."""
    _, *batch = RECIPES[name]
    if name == "joiner":
        accumulator.add_predictions(ROW, CHANCES, time=ROW, by={"name": NAMES[ROW % 3]})
        accumulator.add_labels(ROW[20:] + 30, LABELS[20:], time=60)
        return accumulator
    if again and name == "multiclass-exact":  # Log-odds from two kinds of processor need not tie.
        batch[1] = batch[1] * 1.01
    named = batch.pop() if isinstance(batch[-1], dict) else {}
    accumulator.update(*batch, **named)
    return accumulator


def result_of(accumulator):
    """Flat, and with every window."""
    if isinstance(accumulator, se.Sliced) and isinstance(accumulator.overall, se.Windowed):
        return se.Report(accumulator.compute(at=60).to_dict())
    if isinstance(accumulator, se.Windowed):
        results = [result.to_dict(f"{start.timestamp():.0f}/") for start, _, result in accumulator.history()]
        return se.Report([item for result in results for item in result.items()])
    result = accumulator.compute()
    intervals = (
        [*result.values()][-1].intervals
        if isinstance(accumulator, se.Compared)
        else getattr(result, "intervals", {})
    )
    return se.Report(result.to_dict() | {f"high/{key}": high for key, (_, high) in intervals.items()})


def cook(name):
    return feed(RECIPES[name][0].fresh(), name)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{current_version()}"
    folder.mkdir(exist_ok=True)
    for recipe in RECIPES:
        if not (folder / f"{recipe}.state").exists():
            cook(recipe).save(folder / f"{recipe}.state")
            (folder / f"{recipe}.json").write_text(result_of(cook(recipe)).to_json() + "\n")
    for name, value in {name: cook(name) for name in PICKLED}.items():
        if not (folder / f"{name}.pickle").exists():
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
