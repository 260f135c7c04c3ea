"""The log: reading it, following it, and what is worked out from it."""
