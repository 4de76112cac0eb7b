"""`LabelJoiner`: predictions meet their late labels, in memory. The store has its own join, on disk."""
