"""The metrics of a ranker, which are means over queries. `formulas/retrieval.py` computes them."""

from streameval.registry.metrics import Metric, Scale, register_metrics

# A key such as `map_at_10` takes its entry from `map`, unless its family has one.
register_metrics(
    Metric("map", "MAP", "Precision at each relevant item, averaged. 1 is perfect.", True, Scale.SHARE),
    Metric("ndcg", "nDCG", "How near the order is to the ideal one. 1 is perfect.", True, Scale.SHARE),
    Metric("mrr", "MRR", "1 over the rank of the first relevant item, averaged.", True, Scale.SHARE),
    Metric("hit_rate", "Hit rate", "The share of queries with a relevant item.", True, Scale.SHARE),
    Metric(
        "r_precision",
        "R-precision",
        "Precision in the top R, for a query with R relevant items.",
        True,
        Scale.SHARE,
    ),
    Metric("gauc", "Group AUC", "ROC AUC within each query, averaged.", True, Scale.SHARE),
    Metric("precision_at_{}", "Precision@{}", "The share of the top {} that is relevant.", True, Scale.SHARE),
    Metric(
        "recall_at_{}",
        "Recall@{}",
        "The share of the relevant items that are in the top {}.",
        True,
        Scale.SHARE,
    ),
    Metric(
        "hit_rate_at_{}",
        "Hit rate@{}",
        "The share of queries with a relevant item in the top {}.",
        True,
        Scale.SHARE,
    ),
)
