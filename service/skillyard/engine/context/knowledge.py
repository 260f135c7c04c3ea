"""The knowledge bases that a call may search."""

from collections.abc import Sequence

from skillyard.core.errors import SkillError
from skillyard.core.knowledge import Passage
from skillyard.engine.context.scope import Scope


class Knowledge:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def names(self) -> dict[str, str]:
        """Each base's description, by name."""
        call = self._scope.call
        retriever = call.step.services.knowledge
        bases = retriever.names if retriever else {}
        return {name: description for name, description in bases.items() if call.grants.allows("knowledge", name)}

    async def retrieve(
        self, query: str, *, bases: Sequence[str] | None = None, source: str | None = None, limit: int = 5
    ) -> list[Passage]:
        """The best passages first. `source` is a glob on the file's path in its base."""
        call, permitted = self._scope.call, self.names
        retriever = call.step.services.knowledge
        if retriever is None or not retriever.names:
            raise SkillError("The service has no knowledge base. Add one under [knowledge.NAME].", "no_knowledge")
        if not permitted:
            raise SkillError("This call is not permitted to use any knowledge base.", "permission_denied")
        chosen = list(permitted) if bases is None else [bases] if isinstance(bases, str) else bases
        for name in chosen:
            call.grants.require("knowledge", name)
            if name not in permitted:
                message = f"There is no knowledge base named {name!r}. There are: {', '.join(permitted)}."
                raise SkillError(message, "invalid_arguments")
        return await retriever.retrieve(call.step.clean(query), bases=chosen, source=source, limit=limit)
