"""The kinds of evaluator, the settings and the windows from which the library's programs choose."""

import numpy as np

import streameval as se


class MissedPositives(se.Accumulator):
    """A user's accumulator: the weight of the positives that scored under `threshold`."""

    def __init__(self, threshold=0.5):
        super().__init__(threshold=threshold)
        self.threshold, self.missed, self.count = threshold, 0.0, 0

    def update(self, y_true, y_score, sample_weight=1.0):
        is_missed = (np.asarray(y_true) == 1) & (np.asarray(y_score) < self.threshold)
        self.missed += float(np.sum(is_missed * np.asarray(sample_weight)))
        self.count += is_missed.size

    def _merge(self, other):
        self.missed += other.missed
        self.count += other.count

    def compute(self):
        return se.Report({"missed": self.missed, "count": self.count})


class WithYouden(se.BinaryEvaluator):
    """A user's subclass, which adds Youden's J."""

    def compute(self, **options):
        report, (fpr, tpr, _) = super().compute(**options), self.roc_curve()
        report["youden"] = float(np.max(tpr - fpr, initial=0))
        return report


SETTINGS = {
    "score_type": ["logit", "logit", "raw"],
    "threshold": [0.3, 0.5, 0.7],
    "exact": [True],
    "max_bins": [64, 256, 1024],
    "adaptive": [False],
    "missing": ["skip"],
    "ignore_label": [-100],
    "log_loss_eps": [1e-7],
    "at_fpr": [[0.1], [0.01, 0.3]],
    "at_top": [[0.05, 0.25]],
    "beta": [2, [0.5, 2]],
    "max_memory": ["1MB"],
    "top_k": [[2]],
    "curves": [True, True, False],
    "average_over": [[0, 2]],
    "ordinal": [True],
    "micro": [True],
    "k": [1, 3, 10],
    "ap_denominator": ["relevant", "retrieved"],
    "gain": ["exponential"],
    "min_grade": [2],
    "empty_queries": ["zero"],
    "gauc_weight": ["positives", "uniform"],
    "window": [10, 100],
}
SCORED = "score_type exact max_bins adaptive missing ignore_label log_loss_eps beta"
BINARY = (se.BinaryEvaluator, "binary", f"{SCORED} threshold at_fpr at_top max_memory")
MULTICLASS = (se.MulticlassEvaluator, "multiclass", f"{SCORED} top_k curves average_over ordinal micro")
MULTILABEL = (se.MultilabelEvaluator, "multilabel", f"{SCORED} threshold curves average_over")
RANKING = (se.RankingEvaluator, "ranking", "k ap_denominator gain min_grade empty_queries gauc_weight")
# Each kind is a class, its task and its settings. The first six also get a large program each.
KINDS = [
    BINARY,
    MULTICLASS,
    MULTILABEL,
    RANKING,
    (se.ScoreBuffer, "binary", "max_memory"),
    BINARY,
    (se.ScoreHistogram, "binary", "score_type max_bins adaptive"),
    (se.ScoreDistribution, "binary", "score_type max_bins adaptive missing"),
    (se.ConfusionMatrix, "binary", "missing ignore_label beta"),
    (se.ConfusionMatrix, "multiclass", "missing ignore_label beta average_over ordinal micro"),
    (se.LogLoss, "binary", "score_type log_loss_eps"),
    (se.LogLoss, "multiclass", "score_type log_loss_eps"),
    (se.Mistakes, "binary", "k score_type threshold missing ignore_label"),
    (se.Mistakes, "multiclass", "k score_type missing"),
    (se.RollingAUC, "binary", "window"),
    (MissedPositives, "binary", "threshold"),
    (WithYouden, *BINARY[1:]),
    *(BINARY, BINARY, BINARY, MULTICLASS, RANKING),
]
DAYS = [
    {"size": "1d", "keep": None},
    {"size": "1d", "keep": "30d", "timezone": "Europe/Berlin"},
]
WINDOWS = [
    *DAYS,
    {"size": "1d", "keep": "3d"},
    {"size": "2d", "keep": None, "step": "1d"},
    {"size": "2d", "keep": "4d", "step": "1d", "timezone": "America/Sao_Paulo"},
    {"size": "1w", "keep": None, "timezone": "UTC"},
    {"size": "1mo", "keep": None, "timezone": "Asia/Kolkata"},
]
