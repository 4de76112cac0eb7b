"""The metrics from their definitions, in exact fractions. Rows are (label, score, weight)."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

CURVE_KEYS = ("roc_auc", "average_precision")


def quotient(numerator, denominator):
    return float(Fraction(numerator) / denominator) if denominator else math.nan


def weight_where(rows, condition):
    return sum((Fraction(weight) for label, score, weight in rows if condition(label, score)), Fraction(0))


def counts_at(rows, threshold):
    """The true and the false positives of `score >= threshold`."""
    return [weight_where(rows, lambda y, s, c=c: y == c and s >= threshold) for c in (1, 0)]


def curve_metrics(rows):
    rows = [row for row in rows if row[2]]
    positives, negatives = counts_at(rows, -math.inf)
    ordered = precision = gap = 0
    for label, score, weight in rows:
        tp, fp = counts_at(rows, score)
        gap = max(gap, abs(tp * negatives - fp * positives))
        if label:
            tied = weight_where(rows, lambda y, s, at=score: not y and s == at)
            ordered += Fraction(weight) * (negatives - fp + tied / 2)
            precision += Fraction(weight) * tp / (tp + fp)
    return {
        "roc_auc": quotient(ordered, positives * negatives),
        "average_precision": quotient(precision, positives),
        "ks": quotient(gap, positives * negatives),
    }


def threshold_metrics(rows, threshold):
    tp, fp = counts_at(rows, threshold)
    positives, negatives = counts_at(rows, -math.inf)
    fn, tn = positives - tp, negatives - fp
    covariance = tp * tn - fp * fn
    squared_mcc = quotient(covariance**2, (tp + fp) * positives * negatives * (tn + fn))
    return {
        **{"tp": float(tp), "fp": float(fp), "fn": float(fn), "tn": float(tn)},
        "accuracy": quotient(tp + tn, positives + negatives),
        "error_rate": quotient(fp + fn, positives + negatives),
        "precision": quotient(tp, tp + fp),
        "fdr": quotient(fp, tp + fp),
        "selection_rate": quotient(tp + fp, tp + fp + fn + tn),
        "recall": quotient(tp, positives),
        "fpr": quotient(fp, negatives),
        "specificity": quotient(tn, negatives),
        "npv": quotient(tn, tn + fn),
        "f1": quotient(2 * tp, 2 * tp + fp + fn),
        "f2": quotient(5 * tp, 5 * tp + fp + 4 * fn),
        "iou": quotient(tp, tp + fp + fn),
        "mcc": math.sqrt(squared_mcc) * (1 if covariance >= 0 else -1),
        "balanced_accuracy": quotient(tp * negatives + tn * positives, 2 * positives * negatives),
    }


def weighted_mean(values, weights):
    pairs = [(value, Fraction(weight)) for value, weight in zip(values, weights, strict=True) if weight]
    if any(math.isinf(value) for value, _ in pairs):
        return math.inf
    return quotient(sum(Fraction(value) * weight for value, weight in pairs), sum(w for _, w in pairs))


def loss_metrics(rows, logits):
    losses = [(_logit_losses if logits else _probability_losses)(label, score) for label, score, _ in rows]
    weights = [weight for _, _, weight in rows]
    log_loss = weighted_mean([loss for loss, _ in losses], weights)
    chances = [(label, _chance(score, logits), weight) for label, score, weight in rows]
    positives, negatives = counts_at(rows, -math.inf)
    rare = quotient(min(positives, negatives), positives + negatives)
    entropy = -rare * math.log(rare) - (1 - rare) * math.log1p(-rare) if rare > 0 else math.nan
    return {
        "log_loss": log_loss,
        "normalized_entropy": log_loss / entropy,
        "calibration_ratio": quotient(sum(Fraction(p) * Fraction(w) for _, p, w in chances), positives),
        "ece": calibration_error(chances),
        "brier_score": weighted_mean([error**2 for _, error in losses], weights),
    }


def _chance(score, logits):
    return -math.expm1(-_logit_losses(0, score)[0]) if logits else min(max(score, 0), 1)


def calibration_error(rows):
    gaps = defaultdict(Fraction)
    for label, chance, weight in rows:
        gaps[sum(chance > edge for edge in np.linspace(0, 1, 16)[1:-1])] += (
            Fraction(chance) - label
        ) * Fraction(weight)
    return quotient(sum(map(abs, gaps.values())), weight_where(rows, lambda y, s: True))


def budget_metrics(rows, fpr, top):
    """At one FPR and one top share, both below 1."""
    rows = [row for row in rows if row[2]]
    positives, negatives = counts_at(rows, -math.inf)
    points = [(0, 0), *(counts_at(rows, score) for score in sorted({row[1] for row in rows}, reverse=True))]
    limit, cut = Fraction(fpr) * negatives, Fraction(top) * (positives + negatives)
    area = found = 0
    for (tp, fp), (next_tp, next_fp) in itertools.pairwise(points):
        if (width := min(next_fp, limit) - fp) > 0:
            area += width * (tp + (next_tp - tp) * width / (next_fp - fp) / 2)
        if (room := min(next_tp + next_fp, cut) - tp - fp) > 0:
            found += (next_tp - tp) * room / (next_tp + next_fp - tp - fp)
    best = max(tp for tp, fp in points if fp <= limit * (1 + Fraction(1, 10**12)))
    area = quotient(area, positives * negatives)
    at_fpr, at_top = (str(share).replace(".", "_") for share in (fpr, top))
    return {
        f"recall_at_fpr_{at_fpr}": quotient(best, positives) if negatives else math.nan,
        f"partial_auc_at_fpr_{at_fpr}": (1 + (area - fpr**2 / 2) / (fpr - fpr**2 / 2)) / 2,
        f"lift_at_top_{at_top}": quotient(found, positives * Fraction(top)),
    }


def _probability_losses(label, score):
    score = min(max(score, 0), 1)
    chance = score if label else 1 - score
    return -math.log(min(max(chance, 2**-52), 1 - 2**-52)), 1 - chance


def _logit_losses(label, score):
    against = -score if label else score
    loss = against if against > 700 else math.log1p(math.exp(against))
    return loss, -math.expm1(-loss)


def class_metrics(rows, ignored=None):
    """Rows are (true label, predicted label, weight)."""
    rows = [row for row in rows if row[2] and row[0] != ignored]
    labels = {label for row in rows for label in row[:2]}
    total, right = weight_where(rows, lambda y, p: True), weight_where(rows, lambda y, p: y == p)
    true = {c: weight_where(rows, lambda y, p, c=c: y == c) for c in labels}
    predicted = {c: weight_where(rows, lambda y, p, c=c: p == c) for c in labels}
    hits = {c: weight_where(rows, lambda y, p, c=c: y == p == c) for c in labels}
    chance = sum(true[c] * predicted[c] for c in labels)
    covariance = right * total - chance
    spread = math.prod(total**2 - sum(weight**2 for weight in side.values()) for side in (true, predicted))
    recalls = [hits[c] / true[c] for c in labels if true[c]]
    metrics = {
        "accuracy": quotient(right, total),
        "error_rate": quotient(total - right, total),
        "balanced_accuracy": quotient(sum(recalls), len(recalls)),
        "mcc": math.sqrt(quotient(covariance**2, spread)) * (1 if covariance >= 0 else -1),
        "cohen_kappa": quotient(covariance, total**2 - chance),
    }
    for key, power in {"linear": 1, "quadratic": 2}.items() if all(type(c) is int for c in labels) else ():
        found = sum(Fraction(w) * abs(y - p) ** power for y, p, w in rows) * total
        expected = sum(true[y] * predicted[p] * abs(y - p) ** power for y in labels for p in labels)
        metrics[f"cohen_kappa_{key}"] = 1 - quotient(found, expected)
    denominators = {
        "f2": lambda c: (4 * true[c] + predicted[c]) / 5,
        "precision": predicted.get,
        "recall": true.get,
        "f1": lambda c: (true[c] + predicted[c]) / 2,
        "iou": lambda c: true[c] + predicted[c] - hits[c],
    }
    for key, denominator in denominators.items():
        rates = {c: hits[c] / denominator(c) if hits[c] else 0 for c in labels - {ignored}}
        metrics[f"{key}_macro"] = quotient(sum(rates.values()), len(rates))
        metrics[f"{key}_weighted"] = quotient(sum(rate * true[c] for c, rate in rates.items()), total)
    return metrics


def log_odds(logits, number):
    others = logits[:number] + logits[number + 1 :]
    if math.isinf(logits[number]) or math.isinf(max(others)):
        return math.inf if logits[number] > max(others) else -math.inf
    return (logits[number] - max(others)) - math.log(math.fsum(math.exp(z - max(others)) for z in others))


def averaged(by_class, supports, keys):
    """Macro and weighted means over the classes where a key is defined."""
    means = {}
    for key in keys:
        defined = [
            (own[key], support)
            for own, support in zip(by_class, supports, strict=True)
            if not math.isnan(own[key])
        ]
        values = [value for value, _ in defined]
        means[f"{key}_macro"] = weighted_mean(values, [1] * len(values))
        means[f"{key}_weighted"] = weighted_mean(values, [support for _, support in defined])
    return means


def multiclass_metrics(rows, width, logits, ignored=None):
    """Rows are (class number, a score per class, weight)."""
    rows = [row for row in rows if row[0] != ignored]
    labels, weights = [row[0] for row in rows], [row[2] for row in rows]
    orders = [sorted(range(width), key=lambda c, s=scores: (-s[c], c)) for _, scores, _ in rows]
    ranked = [[log_odds(scores, c) for c in range(width)] if logits else scores for _, scores, _ in rows]
    by_class = [
        [(y == c, s[c], w) for y, s, w in zip(labels, ranked, weights, strict=True)] for c in range(width)
    ]
    losses = _logit_losses if logits else _probability_losses
    judged = list(zip(labels, ranked, orders, weights, strict=True))
    return {
        **class_metrics([(y, order[0], w) for y, _, order, w in judged], ignored),
        **averaged(
            [*map(curve_metrics, by_class)], [counts_at(own, -math.inf)[0] for own in by_class], CURVE_KEYS
        ),
        **{f"{key}_micro": own for key, own in curve_metrics([*itertools.chain(*by_class)]).items()},
        "top_2_accuracy": weighted_mean([y in order[:2] for y, _, order, _ in judged], weights),
        "log_loss": weighted_mean([losses(1, s[y])[0] for y, s, _, _ in judged], weights),
        "brier_score": weighted_mean(
            [sum(losses(y == c, s[c])[1] ** 2 for c in range(width)) for y, s, _, _ in judged], weights
        ),
        "ece": calibration_error(
            [(y == order[0], _chance(s[order[0]], logits), w) for y, s, order, w in judged]
        ),
    }


def multilabel_metrics(rows, width, threshold, logits, ignored=None):
    """Rows are (a cell per label, a score per label, weight)."""
    rows = [row for row in rows if set(row[0]) != {ignored}]
    cuts = threshold if isinstance(threshold, list) else [threshold] * width
    cells = [
        [(y[c], s[c], w, s[c] >= cuts[c]) if y[c] != ignored else None for c in range(width)]
        for y, s, w in rows
    ]
    columns = [[row[c] for row in cells if row[c]] for c in range(width)]

    def metrics_of(cells):
        found = threshold_metrics([(y, flagged, w) for y, _, w, flagged in cells], 1)
        return found | curve_metrics([own[:3] for own in cells])

    by_label, pooled = [*map(metrics_of, columns)], metrics_of(every := [*itertools.chain(*columns)])
    by_row = [metrics_of([(y, s, 1, flagged) for y, s, _, flagged in filter(None, row)]) for row in cells]
    columns, losses = (
        [[own[:3] for own in column] for column in columns],
        loss_metrics([own[:3] for own in every], logits),
    )
    for own in by_label:
        own |= {
            key: 0 for key in ("precision", "recall") if math.isnan(own[key]) and not math.isnan(own["f1"])
        }
    keys = ("precision", "recall", "f1", "iou", *CURVE_KEYS)
    right, weights = [own["accuracy"] == 1 for own in by_row], [row[2] for row in rows]
    return {
        **averaged(by_label, [counts_at(cells, -math.inf)[0] for cells in columns], keys),
        **{f"{key}_micro": pooled[key] for key in keys},
        "hamming_loss": pooled["error_rate"],
        "subset_accuracy": weighted_mean(right, weights),
        **{key: losses[key] for key in ("log_loss", "brier_score")},
        **{
            f"{key}_samples": weighted_mean([own[key] if own[key] > 0 else 0 for own in by_row], weights)
            for key in (*keys[:4], "f2")
        },
    }


def score_metrics(rows):
    """The mean, and the lowest scores with each share of the weight at or below them."""
    rows = sorted((score, Fraction(weight)) for _, score, weight in rows if weight)
    total = sum(weight for _, weight in rows)
    if not rows:
        return dict.fromkeys(["mean", "p01", "p50", "p99"], math.nan)
    infinite = {score for score, _ in rows if math.isinf(score)}
    found = {"mean": sum(infinite) if infinite else float(sum(Fraction(s) * w for s, w in rows) / total)}
    for percent in (1, 50, 99):
        reached = (s for s, _ in rows if 100 * sum(w for below, w in rows if below <= s) >= percent * total)
        found[f"p{percent:02}"] = next(reached)
    return found
