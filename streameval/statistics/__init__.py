"""Statistics on top of the metrics: intervals, comparison of models, findings, drift and estimates."""
