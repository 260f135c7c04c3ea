"""What the engine is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from skillyard.catalog.registry import Catalog
from skillyard.core.credentials import Vault
from skillyard.core.egress import Egress
from skillyard.core.knowledge import Retriever
from skillyard.core.limits import Limits
from skillyard.core.models import Completion, Model, Reranker
from skillyard.core.operations import Meter, RunQueue
from skillyard.core.store import Blobs, Entries, Store
from skillyard.engine.call.threads import Threads
from skillyard.engine.log.reading import Wakeups

if TYPE_CHECKING:
    from skillyard.engine.step.active import ActiveStep


class Agent(Protocol):
    async def take_turn(self, step: "ActiveStep") -> Completion:
        """Ask the task's model what to do next. A `SkillyardError` ends the task."""


@dataclass(frozen=True, kw_only=True)
class Services:
    """`approvals` holds the operator's globs of skills that need approval. `models` starts with the default one."""

    catalog: Catalog
    store: Store
    entries: Entries
    blobs: Blobs
    threads: Threads
    limits: Limits = field(default_factory=Limits)
    wakeups: Wakeups = field(default_factory=Wakeups)
    approvals: Sequence[str] = ()
    may_wait: bool = True
    agent: Agent | None = None
    models: Mapping[str, Model] = field(default_factory=dict)
    knowledge: Retriever | None = None
    reranker: Reranker | None = None
    vault: Vault | None = None
    egress: Egress | None = None
    queue: RunQueue | None = None
    meter: Meter | None = None
