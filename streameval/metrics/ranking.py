"""The metrics of a ranker, which are means over queries. `formulas/retrieval.py` computes them."""

from functools import partial

from streameval.registry.metrics import Metric, Scale, register_metrics

_query_mean = partial(Metric, higher_is_better=True, scale=Scale.SHARE)

# A key such as `map_at_10` takes its entry from `map`, unless its family has one.
register_metrics(
    _query_mean("map", "MAP", "Precision at each relevant item, averaged. 1 is perfect."),
    _query_mean("ndcg", "nDCG", "How near the order is to the ideal one. 1 is perfect."),
    _query_mean("mrr", "MRR", "1 over the rank of the first relevant item, averaged."),
    _query_mean("hit_rate", "Hit rate", "The share of queries with a relevant item."),
    _query_mean("r_precision", "R-precision", "Precision in the top R, for a query with R relevant items."),
    _query_mean("gauc", "Group AUC", "ROC AUC within each query, averaged."),
    _query_mean("precision_at_{}", "Precision@{}", "The share of the top {} that is relevant."),
    _query_mean("recall_at_{}", "Recall@{}", "The share of the relevant items that are in the top {}."),
    _query_mean("hit_rate_at_{}", "Hit rate@{}", "The share of queries with a relevant item in the top {}."),
)
