"""What a running skill can reach. It knows nothing of the engine but the port."""

from skillyard.context.context import Context, close_context, port_of

__all__ = ["Context", "close_context", "port_of"]
