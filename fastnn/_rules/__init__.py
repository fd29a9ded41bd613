"""Each learning rule, written once as a list of operations."""
