"""A task's log as A2A shows it: a status, artifacts and a history, and the updates between them."""

from collections.abc import Iterator
from datetime import datetime
from mimetypes import guess_type
from typing import Any

import msgspec
from msgspec import UNSET

from skillyard.core.events import EVENT_DATA, CallProgress, CallStarted, Event, ReplyDelta, TaskFinished, TaskSteered
from skillyard.core.interactions import Answer
from skillyard.core.tasks import Artifact, Step, Task, TaskStatus
from skillyard.core.values import Json, JsonObject
from skillyard.engine import has_batch

WORKING, INPUT_REQUIRED = "TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED"
STATES: dict[TaskStatus, str] = {
    "idle": INPUT_REQUIRED,
    "running": WORKING,
    "waiting": WORKING,
    "completed": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}
ANSWER = "answer"
READ_EVENTS = {
    *("step.started", "step.finished", "call.started", "call.progress", "reply.delta"),
    *("artifact.created", "interaction.submitted", "task.steered", "task.finished"),
}


def state_of(task: Task) -> str:
    return INPUT_REQUIRED if task.status == "waiting" and task.progress.interactions else STATES[task.status]


def context_of(task: Task) -> str:
    return task.conversation or task.task_id


class TaskView:
    """Give it the task's events in order. `status` is then as of the last one."""

    def __init__(self, task: Task, base_url: str) -> None:
        self.task = task
        self.status: JsonObject = {"state": WORKING, "timestamp": task.created_at}
        self._ids = {"taskId": task.task_id, "contextId": context_of(task)}
        self._files_url = f"{base_url}/ap/v1/agent/tasks/{task.task_id}/artifacts"
        self._event_id, self._time = 0, task.created_at
        self._artifacts: dict[str, JsonObject] = {}
        self._history: list[JsonObject] = []
        # What the latest step came to, as the parts of a message.
        self.report: list[JsonObject] = []
        self._reply_id: str | None = None
        self._has_batch = has_batch(task.additional_input)
        self._hear(task.input, task.additional_input)

    @property
    def changed_at(self) -> datetime:
        changed_at: datetime = self.status["timestamp"]
        return changed_at

    def shown(self, history_length: int | None, with_artifacts: bool = True) -> JsonObject:
        shown: JsonObject = {"id": self.task.task_id, "contextId": self._ids["contextId"], "status": self.status}
        if with_artifacts:
            shown["artifacts"] = list(self._artifacts.values())
        if history_length != 0:
            shown["history"] = self._history[-(history_length or len(self._history)) :]
        return shown

    def set_state(self, state: str, parts: list[JsonObject] | None = None) -> JsonObject:
        message = {"message": self._message("ROLE_AGENT", parts)} if parts else {}
        self.status = {"state": state, "timestamp": self._time, **message}
        return self.status_update()

    def status_update(self) -> JsonObject:
        return {"statusUpdate": {**self._ids, "status": self.status}}

    def take(self, event: Event[msgspec.Raw]) -> list[JsonObject]:
        """Returns the updates that a stream sends for the event."""
        if event.type not in READ_EVENTS:
            return []
        self._event_id, self._time = event.id, event.time
        return list(self._updates(msgspec.json.decode(event.data, type=EVENT_DATA[event.type])))

    def _updates(self, data: Any) -> Iterator[JsonObject]:
        match data:
            case Step(status="running"):
                if data.name != "resume":
                    self._has_batch = data.name == "calls"
                    self._hear(data.input, data.additional_input)
                yield self.set_state(WORKING)
            case Step():
                yield from self._step_finished(data)
            case CallStarted(parent_id=None):
                yield self.set_state(WORKING, [{"text": f"Calling {data.name}."}])
            case CallProgress(message=str(message)):
                yield self.set_state(WORKING, [{"text": message}])
            case ReplyDelta():
                # The step's end gives the answer whole, so the pieces are not kept.
                appends, self._reply_id = data.reply_id == self._reply_id and not data.replace, data.reply_id
                artifact = {"artifactId": ANSWER, "name": ANSWER, "parts": [{"text": data.text}]}
                yield {"artifactUpdate": {**self._ids, "artifact": artifact, "append": appends}}
            case Artifact(agent_created=True):
                media_type = guess_type(data.file_name)[0] or "application/octet-stream"
                url = f"{self._files_url}/{data.artifact_id}"
                yield self._add(
                    data.artifact_id, data.path, {"url": url, "filename": data.file_name, "mediaType": media_type}
                )
            case TaskSteered():
                self._hear(data.input, {})
            case Answer(action="approve" | "deny" | "submit"):
                part = {"text": data.values} if isinstance(data.values, str) else {"data": data}
                self._history.append(self._message("ROLE_USER", [part]))
            case TaskFinished():
                yield self.set_state(STATES[data.status], self.report)

    def _step_finished(self, step: Step) -> Iterator[JsonObject]:
        output, text = step.additional_output, [{"text": step.output}] if step.output else []
        is_answer = step.is_last and not output.results and not output.error
        self.report = text if is_answer else [*text, {"data": output}]
        if text and (step.is_last or output.interactions):
            self._history.append(self._message("ROLE_AGENT", text))
        if is_answer and text:
            yield self._add(ANSWER, ANSWER, *text)
        for entry in output.results if self._has_batch else ():
            # A large result is a file, which has its artifact already.
            if entry.status == "succeeded" and entry.artifact_id is UNSET and not output.interactions + output.waits:
                yield self._add(f"{step.step_id}/{entry.id}", entry.id, {"data": entry.result})
        if output.interactions:
            yield self.set_state(INPUT_REQUIRED, self.report)
        elif not step.is_last:
            yield self.set_state(WORKING, self.report if self._has_batch else None)

    def _add(self, artifact_id: str, name: str, part: JsonObject) -> JsonObject:
        artifact = self._artifacts[artifact_id] = {"artifactId": artifact_id, "name": name, "parts": [part]}
        return {"artifactUpdate": {**self._ids, "artifact": artifact, "lastChunk": True}}

    def _hear(self, text: str, additional_input: JsonObject) -> None:
        batch: Json = {key: additional_input[key] for key in ("calls", "model_output") if key in additional_input}
        if parts := [{kind: content} for kind, content in (("text", text), ("data", batch)) if content]:
            self._history.append(self._message("ROLE_USER", parts))

    def _message(self, role: str, parts: list[JsonObject]) -> JsonObject:
        message_id = f"{self.task.task_id}/{self._event_id}/{role.removeprefix('ROLE_').lower()}"
        return {"messageId": message_id, **self._ids, "role": role, "parts": parts}
