"""What the log says of a batch so far: the basis of both recovery and resuming."""

from typing import NamedTuple

import msgspec

from skillyard.core.events import EVENT_DATA, CallFinished, CallStarted
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.store import Store
from skillyard.core.tasks import Artifact
from skillyard.engine.log.reading import read_log

_KEPT = {"call.started", "call.finished", "interaction.requested", "interaction.submitted", "artifact.created"}


class Question(NamedTuple):
    interaction: Interaction
    answer: Answer | None = None


class Replay:
    def __init__(self) -> None:
        self.started: dict[str, CallStarted] = {}
        self.finished: dict[str, CallFinished] = {}
        self.questions: dict[tuple[str, int], Question] = {}
        self.artifacts: list[tuple[str | None, Artifact]] = []
        # Calls that have begun or wait, and have no final outcome.
        self.unfinished: dict[str, CallStarted | CallFinished] = {}
        self.parents: set[str | None] = set()
        self._entered_at: dict[str, int] = {}
        self._answered_at: dict[str, int] = {}

    @classmethod
    async def load(cls, store: Store, task_id: str, since: int) -> "Replay":
        replay = cls()
        asked: dict[str, Interaction] = {}
        step_began = since
        async for event in read_log(store, task_id, since - 1):
            if event.type == "step.started":
                step_began = event.id
            if event.type not in _KEPT:
                continue
            data: object = msgspec.json.decode(event.data, type=EVENT_DATA[event.type])
            match data:
                case CallStarted():
                    replay.note_started(data)
                    # A step reads the answers as it begins, so the call has not seen one that came later.
                    replay._entered_at[data.id] = step_began
                case CallFinished():
                    replay.note_finished(data)
                case Interaction():
                    asked[data.interaction_id] = data
                    replay.questions[data.call_id, data.number] = Question(data)
                case Answer():
                    interaction = asked[data.interaction_id]
                    replay.questions[interaction.call_id, interaction.number] = Question(interaction, data)
                    replay._answered_at[interaction.call_id] = event.id
                case Artifact():
                    replay.artifacts.append((event.step_id, data))
        return replay

    def note_started(self, started: CallStarted) -> None:
        self.started[started.id] = self.unfinished[started.id] = started
        self.finished.pop(started.id, None)
        self.parents.add(started.parent_id)

    def note_finished(self, finished: CallFinished) -> None:
        self.finished[finished.id] = finished
        self.parents.add(finished.parent_id)
        if finished.status == "waiting":
            self.unfinished[finished.id] = finished
        else:
            self.unfinished.pop(finished.id, None)

    def children_by_request(self, parent_id: str) -> dict[str | None, list[str]]:
        """The ids of the recorded children, in the order in which they were asked for, by their request's digest."""
        found: dict[str | None, list[str]] = {}
        children = [child for child in (self.finished | self.started).values() if child.parent_id == parent_id]
        for child in sorted(children, key=lambda child: (len(child.id), child.id)):
            if child.request_digest:
                found.setdefault(child.request_digest, []).append(child.id)
        return found

    def sleeps(self, call_id: str) -> bool:
        """Whether a call that waits inside its own code has had no answer since, so that entering it gains nothing."""
        entered = self._entered_at.get(call_id)
        if entered is None:
            return False
        return not any(at > entered and is_within(asker, call_id) for asker, at in self._answered_at.items())


def is_within(call_id: str, root_id: str) -> bool:
    return call_id == root_id or call_id.startswith(f"{root_id}/")
