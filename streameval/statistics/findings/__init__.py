"""From numbers to findings: what changed, and which slices are weak, beyond what chance explains."""
