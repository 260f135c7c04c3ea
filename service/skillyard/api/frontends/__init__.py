"""The doors for chat frontends. `chat.py` takes a request in, `transcript.py` reads the reply out of the task's log,
and each protocol's file only spells those two in its own words."""
