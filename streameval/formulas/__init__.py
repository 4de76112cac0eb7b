"""The mathematics of every metric, as pure functions of arrays that know nothing of state or files.

Confusion matrices: `rates` (two classes) and `class_rates` (many).
Single rows: `losses` and `class_scores`.
Sorted scores, all read from the table in `blocks`: `curves`, `curve_metrics`, `overlapping_blocks`,
`thresholds`, `calibration`, `isotonic` and `distributions`.
Queries: `query_items` are ranked into a `rank_table`, from which `retrieval` computes the metrics.
Sampling error: `intervals`, `significance` and `contrasts`.
Array helpers: `arithmetic` and `ragged`.
"""
