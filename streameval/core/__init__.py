"""The parts of every accumulator: its base class, the task that computes and the engine that holds state."""
