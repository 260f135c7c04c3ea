"""What a skill says to the user."""

from skillyard.engine.context.scope import Scope
from skillyard.engine.step.model import ReplyStream


class Reply:
    """A message to the user that can grow, or be rewritten in place."""

    def __init__(self, scope: Scope, stream: ReplyStream) -> None:
        self._scope = scope
        self._stream = stream

    def append(self, text: str) -> None:
        self._scope.notify(lambda _: self._stream(str(text)))

    def replace(self, text: str) -> None:
        self._scope.notify(lambda _: self._stream(str(text), replace=True))
