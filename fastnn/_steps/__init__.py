"""Each learning rule, written once as a list of operations, and the engine that replays it."""
