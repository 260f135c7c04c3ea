"""What a running skill can reach."""

from skillyard.engine.context import Context

__all__ = ["Context"]
