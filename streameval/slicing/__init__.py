"""The wrappers that evaluate any accumulator by slice and by window of time."""
