"""A call: its place in a batch, its run and its outcome."""
