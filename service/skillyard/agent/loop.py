"""The service's agent: each step with no calls of its own is one turn of its model."""

from collections.abc import Mapping
from contextlib import closing

from skillyard.agent.cache import Cache
from skillyard.agent.dialogue import Dialogue, Resources
from skillyard.agent.facts import Memory
from skillyard.agent.finder import Finder, Reach
from skillyard.agent.memory_skills import memory_skills
from skillyard.agent.settings import AgentSettings, SubAgentSettings
from skillyard.agent.sub_agent import sub_agent
from skillyard.agent.wording import Persona
from skillyard.core.models import Completion, Embedder, Prompt, Tool
from skillyard.core.skills import Skill
from skillyard.core.store import StoredStep
from skillyard.engine import ActiveStep, Plan, ReplyStream, choose_model, decode_plan, step_messages
from skillyard.search import SkillSearch

CACHED_TASKS = 256
_STEPS_AT_ONCE = 50


class Agent:
    def __init__(self, settings: AgentSettings, search: SkillSearch, embedder: Embedder | None) -> None:
        self._settings = settings
        self._resources = Resources(Finder(search), Memory(embedder), embedder)
        self._followers: Cache[_Follower] = Cache(CACHED_TASKS)

    async def take_turn(self, step: ActiveStep) -> Completion:
        follower = await self._followers.get(step.task.task_id, lambda: self._follower(step))
        dialogue = follower.dialogue
        with dialogue.traced(step), closing(ReplyStream(step, step.body.step_id)) as stream:
            if step.task.last_event > step.first_event:
                # The turn was begun before a crash, and some of its text may have been sent.
                stream("", replace=True)
            await follower.catch_up(step)
            dialogue.check_progress()
            return await dialogue.reply(step, Reach.of(step), stream)

    def skills(self, sub_agents: Mapping[str, SubAgentSettings]) -> list[Skill]:
        return [
            self._resources.finder.as_skill(),
            *memory_skills(self._resources.memory),
            *(sub_agent(name, settings, self._resources) for name, settings in sub_agents.items()),
        ]

    async def aclose(self) -> None:
        for part in self._followers, self._resources.memory:
            await part.aclose()

    def _follower(self, step: ActiveStep) -> "_Follower":
        settings, instructions = self._settings, step.task.additional_input.get("instructions") or ""
        persona = Persona(settings.name, settings.role, settings.goals, instructions)
        dialogue = Dialogue(self._resources, persona, choose_model(step, step.grants))
        dialogue.hear([step.task.input])
        return _Follower(dialogue)


class _Follower:
    """Keeps a dialogue in step with its task's record, reading each step once, whichever process took it."""

    def __init__(self, dialogue: Dialogue) -> None:
        self.dialogue = dialogue
        self._steps_read = 0
        self._heard_since = 0
        # What the record says that the model was last offered.
        self._system: str | None = None
        self._tools: list[Tool] | None = None
        dialogue.on_prompt = self._record_offer

    async def catch_up(self, step: ActiveStep) -> None:
        while (unread := step.task.progress.steps - 1 - self._steps_read) > 0:
            steps = await step.services.store.steps(step.task.task_id, self._steps_read, min(unread, _STEPS_AT_ONCE))
            assert steps, "A step is on disk before the next one begins."
            for stored in steps:
                self._read(stored)
        if step.plan.said:
            # What the dialogue has heard cannot be taken back, so it must be in the record first.
            await step.writer.commit()
            self._hear(step.plan)

    async def aclose(self) -> None:
        await self.dialogue.aclose()

    def _record_offer(self, step: ActiveStep, prompt: Prompt) -> None:
        system = step.redactor.text(prompt.system)
        step.plan.system = None if system == self._system else system
        step.plan.tools = None if prompt.tools == self._tools else prompt.tools

    def _read(self, stored: StoredStep) -> None:
        plan = decode_plan(stored.row.plan)
        self._hear(plan)
        self._system = plan.system or self._system
        self._tools = self._tools if plan.tools is None else plan.tools
        self.dialogue.record(step_messages(stored)[len(plan.said) :])
        if plan.last or plan.message is None:
            self.dialogue.forgive()
        self._steps_read = stored.row.number

    def _hear(self, plan: Plan) -> None:
        """A step's words come by again when it has finished, and in each step that resumes it."""
        if plan.since > self._heard_since:
            self._heard_since = plan.since
            self.dialogue.hear(plan.said)
