"""The file format of saved accumulators (see docs/reference/state-format.md), and scratch files on disk."""
