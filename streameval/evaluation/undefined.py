"""Tells a slice that has too little data for a test from one that is untested for a worse reason."""

import math
from collections.abc import Mapping

from streameval.registry.metrics import Scale, describe, size_key
from streameval.report import Report
from streameval.statistics.findings.variance import MIN_SAMPLE_SIZE


def has_enough_labels(report: Report, key: str) -> bool:
    """Return whether a slice's rows and labels leave a metric something to measure.

    They do not if an AUC has one class. They do if one target of 0 spoils the MAPE of all the other rows.
    """
    member, slash, name = key.rpartition("/")
    values = {
        other.removeprefix(member + slash): report[other]
        for other in report
        if other.startswith(member + slash)
    }
    rows = values.get(size_key(values) or "", 0)
    return rows >= MIN_SAMPLE_SIZE and _labels_suffice(values, name, rows)


def _labels_suffice(values: Mapping[str, float], key: str, rows: float) -> bool:
    if "prevalence" in values:
        return round(rows * min(values["prevalence"], 1 - values["prevalence"]), 6) >= MIN_SAMPLE_SIZE
    if "r2" in values:  # The WAPE is undefined only if all targets are 0, and R² only if they are all equal.
        return not math.isnan(values["wape" if key in ("mape", "wape") else "r2"])
    if "entities" in values:
        return values["entities"] >= MIN_SAMPLE_SIZE
    if key in ("mcc", "cohen_kappa"):  # With a single true class, every prediction of it is right.
        return values.get("precision_weighted") != 1 and rows * values["error_rate"] >= MIN_SAMPLE_SIZE
    # A recall and an area under a curve are undefined only for lack of labels.
    recall = values.get("recall_" + key.rpartition("_")[2], 0)
    return not math.isnan(recall) and describe(key).scale is not Scale.AREA


def undefined_text(report: Report, key: str) -> str:
    """Return "undefined", with the reason that the report's notes give."""
    member, _, _ = key.rpartition("/")
    notes = (note for note in report.notes if note.startswith(f"{member}: " if member else ""))
    reasons = (note.partition(" nan because ")[2].removesuffix(".") for note in notes)
    return next((f"undefined, because {reason}" for reason in reasons if reason), "undefined")


def is_mostly_skipped(report: Report, overall: Report) -> bool:
    """Return whether a slice lost many rows: most of its own, or over twice as many as is usual."""
    skipped, count = report.get("skipped", 0), report.get("count", 0)
    skipped_elsewhere, count_elsewhere = overall.get("skipped", 0) - skipped, overall.get("count", 0) - count
    stands_out = skipped * count_elsewhere > 2 * skipped_elsewhere * count
    return skipped >= MIN_SAMPLE_SIZE and (skipped > count or stands_out)
