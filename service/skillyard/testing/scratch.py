"""An engine on a store of its own, which is then thrown away."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import msgspec

from skillyard.catalog.registry import Catalog
from skillyard.catalog.snapshot import Snapshot
from skillyard.engine import Engine, Services
from skillyard.runtime import Runtime
from skillyard.store.blobs import MemoryBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase


class FixedCatalog(Catalog):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.fixed = snapshot

    @property
    def snapshot(self) -> Snapshot:
        return self.fixed


def within_reach(snapshot: Snapshot, name: str) -> Snapshot:
    """The skill under test is called from outside, even if it is internal."""
    if name not in snapshot.internal:
        return snapshot
    return dataclasses.replace(snapshot, registered={**snapshot.registered, name: snapshot.internal[name]})


@asynccontextmanager
async def scratch_engine(runtime: Runtime, catalog: Catalog, **services: Any) -> AsyncIterator[Engine]:
    """It holds no step open, as `play_to_end` needs."""
    real = runtime.engine.services
    async with aclosing(MemoryDatabase()) as database:
        own = Services(
            catalog=catalog,
            store=SqlStore(database),
            entries=SqlEntries(database),
            blobs=MemoryBlobs(),
            threads=real.threads,
            limits=msgspec.structs.replace(real.limits, hold_seconds=0),
            knowledge=real.knowledge,
            reranker=real.reranker,
            **services,
        )
        async with aclosing(Engine(own, runtime.engine.agent)) as engine:
            yield engine
