"""The parts of a running Skillyard, started and stopped together."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from skillyard.agent.loop import Agent
from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.models import Model
from skillyard.core.skills import Loaded
from skillyard.core.store import Entries
from skillyard.egress import Egress
from skillyard.engine import Engine, Services, Threads, Watchdog
from skillyard.runtime.directories import Directories
from skillyard.runtime.endpoints import Endpoints
from skillyard.runtime.jobs import open_jobs, work_jobs
from skillyard.runtime.keys import Keys
from skillyard.runtime.metrics import Metrics
from skillyard.runtime.models import embedder_for, open_models, reranker_for
from skillyard.runtime.remote import publish_remote_skills
from skillyard.runtime.retention import Retention
from skillyard.runtime.storage import has_database, open_blobs, open_database
from skillyard.search import SkillSearch
from skillyard.settings import Settings
from skillyard.settings.policies import policy_tables
from skillyard.sources.flows import check_flows
from skillyard.sources.functions import resources_of
from skillyard.sources.knowledge.bases import Knowledge
from skillyard.sources.resources import close_resources
from skillyard.sources.web_search import web_search_skill
from skillyard.store.database import Database
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase
from skillyard.vault.stored import StoredVault, open_vault
from skillyard.webhooks.github import GitHubHooks
from skillyard.webhooks.outbox import Outbox
from skillyard.webhooks.triggers import Triggers

if TYPE_CHECKING:
    import httpx

    from skillyard.store.jobs import JobQueue

# `serve` also finishes what others left. `inspect` runs nothing, so it makes no files and loads no model.
Purpose = Literal["serve", "work", "inspect"]


class Runtime:
    engine: Engine
    endpoints: Endpoints
    search: SkillSearch
    keys: Keys
    vault: StoredVault
    egress: Egress
    triggers: Triggers
    outbox: Outbox
    jobs: "JobQueue | None"
    metrics: Metrics
    retention: Retention

    def __init__(
        self, settings: Settings, purpose: Purpose, catalog: Catalog | None = None, model: Model | None = None
    ) -> None:
        """Imports the skill files, so that they run in the main thread and outside any event loop."""
        self.settings = settings
        self.catalog = catalog or Catalog()
        self.catalog.checks = [check_flows]
        self.catalog.set_policies(policy_tables(settings.policy, settings.config))
        self.is_started = False
        # Where the service listens, once that is known.
        self.own_address: str | None = None
        self._purpose = purpose
        self._given_model = model
        self.directories = Directories(settings, self.catalog)
        self._client: httpx.AsyncClient | None = None
        self._starting = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.is_started = False
        await self._stack.aclose()

    async def start(self) -> None:
        async with self._starting:
            if self.is_started:
                return
            try:
                await self._open()
            except BaseException:
                await self._stack.aclose()
                raise
            self.is_started = True

    async def drain(self) -> None:
        """Take no more work, and let what is in hand end, for a bounded time."""
        if self.jobs:
            self.jobs.stop()
        await self.engine.aclose()

    def http_client(self) -> "httpx.AsyncClient":
        """For the addresses that the operator gave."""
        if self._client is None:
            import httpx

            self._client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None, keepalive_expiry=2))
        return self._client

    async def _open(self) -> None:
        """Each part is closed before those that were opened earlier, which it may use."""
        settings, on_close = self.settings, self._stack.push_async_callback
        on_close(self._close_client)
        keeps_nothing = self._purpose == "inspect" and not has_database(settings)
        database = MemoryDatabase() if keeps_nothing else await open_database(settings)
        on_close(database.aclose)
        entries = SqlEntries(database)
        await self._open_guards(entries)
        models = {self._given_model.name: self._given_model} if self._given_model else {}
        if self._purpose != "inspect":
            models |= open_models(settings, self._stack)
        embedder, reranker = embedder_for(settings), reranker_for(settings)
        self.search = SkillSearch(embedder)
        agent = Agent(settings.agent, self.search, embedder)
        knowledge = Knowledge(settings.knowledge, embedder, reranker)
        for part in self.search, agent, knowledge:
            on_close(part.aclose)
        on_close(self.directories.aclose)
        await self.directories.start(waits_for_isolated_files=self._purpose != "serve")
        await self._publish_skills(entries, knowledge, agent if settings.bundled or models else None)
        self.jobs = await open_jobs(settings) if self._purpose == "serve" else None
        if self.jobs:
            on_close(self.jobs.aclose)
        self.metrics = Metrics(database, self.jobs)
        self.engine = Engine(
            Services(
                catalog=self.catalog,
                store=SqlStore(database),
                entries=entries,
                blobs=open_blobs(settings),
                threads=Threads(settings.limits.threads, settings.limits.overdue_threads),
                workers=self.directories.workers,
                limits=settings.limits,
                approvals=settings.approval,
                models=models,
                knowledge=knowledge,
                reranker=reranker,
                vault=self.vault,
                egress=self.egress,
                queue=self.jobs,
                meter=self.metrics,
                address=self._address,
            ),
            agent.take_turn if models else None,
        )
        on_close(lambda: close_resources(resources_of(self.catalog.snapshot.all_skills.values())))
        on_close(self.drain)
        self._start_loops(database, entries)

    async def _open_guards(self, entries: Entries) -> None:
        settings, data = self.settings, Path(self.settings.data).expanduser()
        issuer = None
        if settings.oidc:
            from skillyard.runtime.oidc import Issuer

            issuer = Issuer(settings.oidc, self.http_client)
        self.keys = Keys(entries, settings.api_key, issuer)
        await self.keys.refresh()
        self.vault = await open_vault(settings.vault, settings.oauth, entries, settings.public_url, data)
        self.egress = Egress(settings.egress)
        for part in self.vault, self.egress:
            self._stack.push_async_callback(part.aclose)

    async def _publish_skills(self, entries: Entries, knowledge: Knowledge, agent: Agent | None) -> None:
        settings = self.settings
        self.endpoints = Endpoints(self.catalog, entries, self.http_client)
        from_knowledge, *_ = await asyncio.gather(
            knowledge.load(),
            self.endpoints.refresh(),
            publish_remote_skills(settings, self.catalog, self.vault, self.http_client, self._stack),
        )
        own = agent.skills(settings.agents) if agent else []
        own += [web_search_skill(settings.web_search, self.http_client)] if settings.web_search else []
        self.catalog.publish(Origin(Rank.BUNDLED, "service"), Loaded(own) + from_knowledge)

    def _start_loops(self, database: Database, entries: Entries) -> None:
        settings, services = self.settings, self.engine.services
        github = GitHubHooks(settings.webhooks.github_api, self.vault, self.http_client)
        self.triggers = Triggers(self.engine, self.vault, github, settings.public_url)
        self.outbox = Outbox(settings.webhooks, entries, self.vault, self.egress)
        self.retention = Retention(settings.retention_days, database, services.blobs, settings.idle_retention_days)
        database.listen(services.wakeups.ring)
        self.engine.start(self._purpose == "serve", asyncio.create_task(self.directories.settled()))
        if settings.reload:
            stop = asyncio.Event()
            self._stack.push_async_callback(asyncio.wait, [asyncio.create_task(self.directories.watch(stop))])
            self._stack.callback(stop.set)
        if self._purpose != "serve":
            return
        self._stack.callback(Watchdog(services.threads).stop)
        loops = services.loops
        deliver = work_jobs(self.jobs, self.engine, self.outbox.deliver) if self.jobs else None
        loops.start("Following registered skills", self.endpoints.follow_other_processes)
        loops.start("Ending the streams of revoked keys", self.keys.end_revoked_streams)
        if self.keys.issuer:
            loops.start("Fetching the issuer's keys", self.keys.issuer.keep_keys_fresh)
        loops.start("Delivering webhooks", lambda: self.outbox.run_forever(deliver=deliver))
        loops.start("Running schedules", self.triggers.schedules.run_forever)
        loops.start("Deleting old tasks", self.retention.prune_forever)
        loops.start("Indexing calls", services.store.index.keep_up)

    def _address(self) -> str:
        settings = self.settings
        return settings.public_url or self.own_address or http_address(settings.host, settings.port)

    async def _close_client(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()


def http_address(host: str, port: int | None) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}{f':{port}' if port else ''}"
