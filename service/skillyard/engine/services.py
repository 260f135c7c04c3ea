"""What the engine is built from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from skillyard.catalog.registry import Catalog
from skillyard.core.credentials import Vault
from skillyard.core.egress import Egress
from skillyard.core.knowledge import Retriever
from skillyard.core.limits import Limits
from skillyard.core.loops import Loops
from skillyard.core.models import Model, Reranker
from skillyard.core.operations import Meter, RunQueue
from skillyard.core.skills import WorkerPool
from skillyard.core.store import Blobs, Entries, Store
from skillyard.engine.call.threads import Threads
from skillyard.engine.log.reading import Wakeups
from skillyard.engine.wait.limiter import Limiter


@dataclass(frozen=True, kw_only=True)
class Services:
    """`approvals` holds the operator's globs of skills that need approval. `models` starts with the default one."""

    catalog: Catalog
    store: Store
    entries: Entries
    blobs: Blobs
    threads: Threads
    workers: WorkerPool | None = None
    limits: Limits = field(default_factory=Limits)
    wakeups: Wakeups = field(default_factory=Wakeups)
    approvals: Sequence[str] = ()
    # Whether anyone outside could end a wait: a person, a client or a callback.
    is_served: bool = True
    address: Callable[[], str] = lambda: "http://localhost"
    limiter: Limiter = field(default_factory=Limiter)
    loops: Loops = field(default_factory=Loops)
    models: Mapping[str, Model] = field(default_factory=dict)
    knowledge: Retriever | None = None
    reranker: Reranker | None = None
    vault: Vault | None = None
    egress: Egress | None = None
    queue: RunQueue | None = None
    meter: Meter | None = None
