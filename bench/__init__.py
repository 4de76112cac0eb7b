"""Speed, memory and accuracy against peers, in one run. docs/reference/benchmarks.md gives the method."""
