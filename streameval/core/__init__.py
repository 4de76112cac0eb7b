"""What every accumulator is made of: the base class, a task that only computes, and an engine that holds."""
