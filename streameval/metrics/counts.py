"""The keys that count rows."""

from functools import partial

from streameval.registry.metrics import Metric, Scale, register_metrics

_size = partial(Metric, higher_is_better=None, scale=Scale.SIZE)
_count = partial(Metric, higher_is_better=None, scale=Scale.COUNT)
_total = partial(Metric, higher_is_better=None, scale=Scale.TOTAL)
_weight = partial(Metric, higher_is_better=None, scale=Scale.WEIGHT)
_cell = partial(Metric, scale=Scale.WEIGHT, from_predicted_labels=True)

register_metrics(
    _size("count", "Rows", "The rows that were counted."),
    _size("queries", "Queries", "The queries that were counted."),
    _count("reference_rows", "Reference rows", "The rows that these are held to."),
    _weight("support", "Rows", "The rows of this class."),
    _weight("weight", "Total weight", "The sum of the rows' weights, which are 1 by default."),
    _count("skipped", "Skipped rows", "Rows left out for a missing value."),
    _total("dropped", "Dropped rows", "Rows of evicted panes, and those that came too late."),
    _cell("tp", "True positives", "Positives that were flagged.", higher_is_better=True),
    _cell("fp", "False positives", "Negatives that were flagged.", higher_is_better=False),
    _cell("fn", "False negatives", "Positives that were missed.", higher_is_better=False),
    _cell("tn", "True negatives", "Negatives that were left alone.", higher_is_better=True),
    _weight("errors", "Errors", "The rows that were predicted wrong.", higher_is_better=False),
)

# These describe the join of predictions with their labels.
register_metrics(
    _total("joined", "Joined", "Predictions that met a label or took the default label."),
    _total("labelled", "Labelled", "Predictions that met a label."),
    _total("defaulted", "Defaulted", "Predictions that met no label, and took the default one."),
    _count("pending", "Pending", "Predictions that wait for a label."),
    _count("early", "Early labels", "Labels that wait for a prediction."),
    _total("expired", "Expired", "Predictions that had no label when the wait for it ended."),
    _total("unmatched", "Unmatched", "Labels that found no prediction in time."),
    _total("duplicates", "Duplicates", "Predictions and labels with an id already seen."),
    _count("open", "Open", "Predictions that have not settled yet."),
    _total("whole", "Whole rows", "Rows that came with their labels."),
    _total("late", "Late", "Rows that came after their pane was compacted or evicted, and do not count."),
    _total("conflicts", "Conflicts", "Rows that differed from stored ones, and were set apart."),
    _count("overdue", "Overdue", "Labels that are dated too late to count."),
)
