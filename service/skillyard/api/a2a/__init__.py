"""A2A 1.0 over JSON-RPC, as a translation to tasks and their events."""
