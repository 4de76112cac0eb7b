"""What scores say before their labels come: their drift, and an estimate of the metrics."""
