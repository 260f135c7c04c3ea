"""A task: its status, its one writer, and the ways in which requests reach it."""
