"""What a running skill can reach. It knows nothing of the engine but the port."""

from skillyard.context.context import Context, open_context, port_of

__all__ = ["Context", "open_context", "port_of"]
