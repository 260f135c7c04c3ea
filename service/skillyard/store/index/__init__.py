"""The index of the log: calls by skill, status, time and word, and tasks by word. It can be made again from the log."""
