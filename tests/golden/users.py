"""Classes as users write them. Golden files name this module, so it stays where it is."""

import numpy as np

import streameval as se


class Money(se.Accumulator):
    def __init__(self, threshold=0.5):
        super().__init__(threshold=threshold)
        self.threshold, self.missed = threshold, 0.0

    def update(self, y_true, y_score, amount):
        self.missed += float(np.sum(np.asarray(y_true) * (np.asarray(y_score) < self.threshold) * amount))

    def _merge(self, other):
        self.missed += other.missed

    def compute(self):
        return se.Report({"missed": self.missed})


class WithPoints(se.BinaryEvaluator):
    """It only reads."""

    def compute(self, **options):
        report = super().compute(**options)
        report["points"] = len(self.roc_curve().fpr)
        return report


class WithTotal(se.ScoreHistogram):
    """It adds an attribute."""

    def __init__(self, *, score_type="probability", max_bins=9):
        super().__init__(score_type=score_type, max_bins=max_bins)
        self.total = 0.0

    def update(self, y_true, y_score, sample_weight=None):
        super().update(y_true, y_score, sample_weight)
        self.total += float(np.sum(y_score))

    def _merge(self, other):
        super()._merge(other)
        self.total += other.total

    def compute(self):
        return se.Report(super().compute() | {"total": self.total})
