"""How much of a result is chance: an interval for every key, and paired comparison of models."""
