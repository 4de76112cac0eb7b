"""The built-in metrics. Importing this package adds them to the registry."""

from streameval.metrics import confusion, counts, measurements, probabilities, ranking, scores  # noqa: F401
from streameval.registry.metrics import register_headlines

register_headlines(
    main=[
        *("roc_auc", "accuracy", "f1_macro", "roc_auc_macro", "ndcg", "log_loss", "mae"),
        *("estimated_roc_auc", "estimated_accuracy", "estimated_f1_macro", "psi", "mean"),
    ],
    columns=[
        *("count", "queries", "support", "prevalence", "mean", "p01", "p50", "median", "p90", "p99"),
        *("mae", "rmse", "r2", "bias", "wape"),
        *("psi", "estimated_roc_auc", "estimated_accuracy", "estimated_roc_auc_macro"),
        *("roc_auc", "average_precision", "roc_auc_macro", "average_precision_macro", "log_loss"),
        *("accuracy", "subset_accuracy", "precision", "recall", "f1", "f1_macro"),
        *("map", "ndcg", "mrr", "map_at_{}", "ndcg_at_{}", "recall_at_{}"),
    ],
    cards=[
        *("roc_auc", "average_precision", "accuracy", "subset_accuracy", "precision", "recall", "f1_macro"),
        *("balanced_accuracy", "roc_auc_macro", "log_loss", "map", "ndcg", "mrr"),
        *("mae", "rmse", "r2", "bias", "f1_micro", "mcc", "hamming_loss"),
    ],
)
register_headlines(
    only_with="sentence_accuracy",  # A tagger's accuracy is mostly that of the tokens outside any entity.
    main=["f1_micro"],
    columns=[
        *("count", "entities", "precision_micro", "recall_micro", "f1_micro", "f1_macro"),
        *("accuracy", "sentence_accuracy"),
    ],
    cards=["f1_micro", "precision_micro", "recall_micro", "f1_macro", "sentence_accuracy"],
)
