"""Readings of a task's record for harnesses: as a model's messages, and as one line of an export."""
