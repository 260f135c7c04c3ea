"""An engine with an agent, on a database that several of them can share."""

import asyncio

import msgspec

from skillyard.agent.loop import Agent
from skillyard.agent.settings import AgentSettings
from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.limits import Limits
from skillyard.core.permissions import Caller
from skillyard.core.skills import Loaded
from skillyard.core.tasks import Step
from skillyard.engine import Engine, Request, Services, Threads, read_log
from skillyard.search import SkillSearch
from skillyard.store.blobs import FolderBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import SqliteDatabase

ANYONE = Caller()


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def offered(prompt):
    return [tool.name for tool in prompt.tools]


def text_of(prompt):
    return "\n".join([prompt.system, *(message.text for message in prompt.messages)])


class AgentProcess:
    """What one process of the service holds. Another on the same `folder` is a second worker, or a restart."""

    def __init__(self, folder, *models, skills=(), folders=(), agents=None, embedder=None, settings=None, **limits):
        self.database = SqliteDatabase(folder / "test.db")
        self.search = SkillSearch(embedder)
        self.agent = Agent(settings or AgentSettings(), self.search, embedder)
        catalog = Catalog()
        catalog.publish(Origin(Rank.PROGRAM, ""), Loaded(skills, folders))
        catalog.publish(Origin(Rank.BUNDLED, ""), Loaded(self.agent.skills(agents or {})))
        self.services = Services(
            catalog=catalog,
            store=SqlStore(self.database),
            entries=SqlEntries(self.database),
            blobs=FolderBlobs(folder / "blobs"),
            threads=Threads(4),
            limits=Limits(**limits),
            models={model.name: model for model in models},
        )
        self.engine = Engine(self.services, self.agent.take_turn)
        self.closed = False

    async def aclose(self):
        if not self.closed:
            self.closed = True
            for part in self.engine, self.agent, self.search, self.database:
                await part.aclose()

    async def task(self, text="Do the job.", caller=ANYONE, **additional_input):
        return (await self.engine.create_task(caller, Request(text, additional_input))).task_id

    async def step(self, task_id, text=None, caller=ANYONE, **additional_input):
        ticket = self.engine.step(caller, task_id, Request(text, additional_input))
        return msgspec.json.decode(await ticket.reply(), type=Step)

    async def finish(self, task_id, text=None, caller=ANYONE):
        """The last step, or the one that waits."""
        async with asyncio.timeout(600):
            step = await self.step(task_id, text, caller)
            while not step.is_last and not step.additional_output.interactions:
                step = await self.step(task_id, None, caller)
        return step

    async def execute(self, requested, caller=ANYONE, **additional_input):
        reply = await self.engine.call(caller, {"calls": [requested], **additional_input}).reply()
        return msgspec.json.decode(reply, type=Step).additional_output.results[0]

    async def events(self, task_id, type):
        log = read_log(self.services.store, task_id, 0)
        return [msgspec.json.decode(event.data) async for event in log if event.type == type]
