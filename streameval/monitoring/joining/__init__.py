"""`LabelJoiner`, which joins predictions with late labels in memory. `Monitor` has its own join, on disk."""
