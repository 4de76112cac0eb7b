"""The keys that count rows."""

from streameval.registry.metrics import Metric, Scale, register_metrics

register_metrics(
    Metric("count", "Rows", "The rows that were counted.", None, Scale.SIZE),
    Metric("queries", "Queries", "The queries that were counted.", None, Scale.SIZE),
    Metric("reference_rows", "Reference rows", "The rows that these are held to.", None, Scale.COUNT),
    Metric("support", "Rows", "The rows of this class.", None, Scale.WEIGHT),
    Metric(
        "weight", "Total weight", "The sum of the rows' weights, which are 1 by default.", None, Scale.WEIGHT
    ),
    Metric("skipped", "Skipped rows", "Rows left out for a missing value.", None, Scale.COUNT),
    Metric(
        "dropped", "Dropped rows", "Rows of evicted panes, and those that came too late.", None, Scale.TOTAL
    ),
    Metric("tp", "True positives", "Positives that were flagged.", True, Scale.WEIGHT),
    Metric("fp", "False positives", "Negatives that were flagged.", False, Scale.WEIGHT),
    Metric("fn", "False negatives", "Positives that were missed.", False, Scale.WEIGHT),
    Metric("tn", "True negatives", "Negatives that were left alone.", True, Scale.WEIGHT),
    Metric("errors", "Errors", "The rows that were predicted wrong.", False, Scale.WEIGHT),
)

# These describe the join of predictions with their labels.
register_metrics(
    Metric("joined", "Joined", "Predictions that met a label.", None, Scale.TOTAL),
    Metric("defaulted", "Defaulted", "Joined predictions that got the default label.", None, Scale.TOTAL),
    Metric("pending", "Pending", "Predictions that wait for a label.", None, Scale.COUNT),
    Metric("early", "Early labels", "Labels that wait for a prediction.", None, Scale.COUNT),
    Metric("expired", "Expired", "Predictions that got no label in time.", None, Scale.TOTAL),
    Metric("unmatched", "Unmatched", "Labels that found no prediction in time.", None, Scale.TOTAL),
    Metric("duplicates", "Duplicates", "Predictions and labels with an id already seen.", None, Scale.TOTAL),
    Metric("open", "Open", "Predictions that have not settled yet.", None, Scale.COUNT),
    Metric("whole", "Whole rows", "Rows that came with their labels.", None, Scale.TOTAL),
    Metric(
        "late", "Late", "Rows that came after their pane had settled, and do not count.", None, Scale.TOTAL
    ),
    Metric("overdue", "Overdue", "Labels that are dated too late to count.", None, Scale.COUNT),
)
