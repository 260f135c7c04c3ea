"""What a running skill can reach."""

from skillyard.engine.context.context import Context, active_call, invoke

__all__ = ["Context", "active_call", "invoke"]
