"""The public evaluators, each beside the task that holds its settings and does its work."""
