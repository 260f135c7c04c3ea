"""Puts an exported task's calls to today's skills, and finds what differs.

The scratch engine has no skill's real code. Each skill is there as `_TaskReplay._enter`, which alone decides what may
run, so no child, flow, undo or worker can reach an effect by another way.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct

from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.context import Context
from skillyard.core.calls import CallResult
from skillyard.core.errors import Interrupted, ModelError, SkillError
from skillyard.core.interactions import Interaction
from skillyard.core.models import Completion, Model, Prompt
from skillyard.core.pointers import pointer_to
from skillyard.core.redaction import MARK
from skillyard.core.skills import Skill
from skillyard.core.values import Json, JsonObject, encode
from skillyard.engine import (
    APPROVAL,
    Decision,
    Request,
    active_call,
    needs_approval,
    whole_result,
)
from skillyard.runtime import Runtime
from skillyard.settings import Settings
from skillyard.testing.differences import Place, changes, shown
from skillyard.testing.playing import play_to_end
from skillyard.testing.recordings import Recording, ScratchTask
from skillyard.testing.scratch import FixedCatalog, scratch_engine, within_reach
from skillyard.testing.scripted import ScriptedModel
from skillyard.trajectories.calls import RecordedCall

SHOWN_CHANGES = 5
# Failures that tell of the moment, and not of the skill.
_PASSING_FAULTS = ("timeout", "expired", "interrupted", "worker_died", "denied")

Kind: TypeAlias = Literal["gone", "arguments", "result", "calls"]
Approver: TypeAlias = Callable[[Interaction], Decision]


class Difference(Struct):
    task_id: str
    step: int
    call_id: str
    name: str
    kind: Kind
    message: str

    def __str__(self) -> str:
        return f"{self.name} (step {self.step}, call {self.call_id}): {self.message}"


class Replayed(Struct):
    """Of the `calls` that were recorded, `ran` really ran. The others were only validated."""

    calls: int = 0
    ran: int = 0
    differences: list[Difference] = []


def replay_runtime(settings: Settings) -> Runtime:
    return Runtime(msgspec.structs.replace(settings, reload=False), "inspect")


async def replay(
    runtime: Runtime, recording: Recording, ignore: Sequence[str] = (), approver: Approver | None = None
) -> Replayed:
    """With an `approver` it is live: calls that have effects really run, and it is asked for their approvals."""
    return await _TaskReplay(runtime, recording, ignore, approver).run()


class _TaskReplay:
    _scratch: ScratchTask

    def __init__(self, runtime: Runtime, recording: Recording, ignore: Sequence[str], approver: Approver | None):
        self._runtime, self._recording, self._ignore, self._approver = runtime, recording, ignore, approver
        self._is_live = approver is not None
        self._today = runtime.catalog.snapshot
        self._guarded = self._guard(self._today)
        self._catalog = FixedCatalog(self._guarded)
        self._models: dict[str, Model] = {}
        self._report = Replayed(len(recording.calls))
        self._ran: set[RecordedCall] = set()
        # For the call that is being put: it and its descendants, and which of them each of today's calls stands for.
        self._tree: list[RecordedCall] = []
        self._matches: dict[str, RecordedCall | None] = {}

    async def run(self) -> Replayed:
        real, recording = self._runtime.engine.services, self._recording
        live = {"vault": real.vault, "approvals": real.approvals} if self._is_live else {}
        async with scratch_engine(
            self._runtime, self._catalog, models=self._models, egress=real.egress, **live
        ) as engine:
            self._scratch = ScratchTask(engine, recording, self._is_live)
            await self._scratch.create()
            covered: set[RecordedCall] = set()
            for call in recording.calls:
                if call not in covered and (skill := self._validated(call)) and self._may_put(call, skill):
                    covered.update(call.with_descendants())
                    await self._put(call, skill)
        self._report.ran = len(self._ran)
        return self._report

    def _validated(self, call: RecordedCall) -> Skill | None:
        """Today's skill, if the call ran and would still be accepted."""
        found = self._today.find_for_code(call.name)
        if any(asked.kind == "client" for asked in call.questions.values()):
            return None
        if call.started is None:
            if found and _is_now_accepted(call, found):
                self._differs(call, "arguments", f"It had {_outcome(call.entry)}, and would now be accepted.")
            return None
        if found is None:
            self._differs(call, "gone", self._today.unknown_to_author(call.name).message)
            return None
        try:
            if not call.started.redacted:
                found.parameters.accept(call.arguments)
        except SkillError as error:
            self._differs(call, "arguments", error.message)
            return None
        return found.skill

    def _may_put(self, call: RecordedCall, skill: Skill) -> bool:
        """Whether it may run by itself, away from the calls above it, none of which has run."""
        if call.task_id != self._recording.task_id or (self._is_live and call.parent):
            return False
        above = call.parent
        while above:
            # What guards a call also guards the work that it hands to its children.
            found = self._today.find_for_code(above.name)
            if found is None or _was_taken_back(above) or self._is_guarded(found.skill, above.arguments, above):
                return False
            above = above.parent
        return _took_its_course(call) and self._may_run(skill, call.arguments, call)

    def _may_run(self, skill: Skill, arguments: JsonObject, recorded: RecordedCall | None) -> bool:
        if MARK.encode() in encode(arguments):
            return False
        if self._is_live:
            return True
        if recorded is None:
            is_harmless = not (skill.undo or skill.reconcile)
        else:
            is_harmless = _took_its_course(recorded) and recorded.started is not None and recorded.started.repeatable
        return is_harmless and skill.idempotent and not self._is_guarded(skill, arguments, recorded)

    def _is_guarded(self, skill: Skill, arguments: Json, recorded: RecordedCall | None) -> bool:
        was_asked = recorded and any(asked.kind == "confirmation" for asked in recorded.questions.values())
        return bool(was_asked or skill.credentials) or needs_approval(skill, self._runtime.settings.approval, arguments)

    async def _put(self, call: RecordedCall, skill: Skill) -> None:
        engine, caller, task = self._scratch.engine, self._scratch.caller, self._scratch.task
        self._tree, self._matches = call.with_descendants(), {}
        self._catalog.fixed = within_reach(self._guarded, skill.name)
        self._script_models()
        await self._scratch.advance(call.began)
        posted = [body for below in self._tree for body in below.posted]
        calls = [{"id": call.id, "name": skill.name, "arguments": {"$literal": call.arguments}}]
        submission = engine.step(caller, task.task_id, Request(None, {"calls": calls}))
        step = await play_to_end(engine, caller, submission, self._answer, lambda: posted.pop(0) if posted else None)
        entry = await whole_result(engine.services, task.task_id, step.additional_output.results[0])
        if entry.error is None and call.entry and call.entry.error is None:
            self._compare(call, "result", self._recording.result_of(call), entry.result)
        elif _outcome(entry) != _outcome(call.entry):
            now = f"{_outcome(entry)}: {entry.error.message}" if entry.error else f"the result {shown(entry.result)}."
            self._differs(call, "result", f"It had {_outcome(call.entry)}, and now has {now}")
        asked_for = set(self._matches.values())
        for below in self._tree[1:]:
            lost = below not in asked_for and self._validated(below)
            if lost and not lost.idempotent and below.parent in self._ran and not _is_aside(below):
                self._differs(below, "calls", "Its parent no longer makes this call.")

    def _guard(self, snapshot: Snapshot) -> Snapshot:
        def guarded(skills: Mapping[str, Registered]) -> dict[str, Registered]:
            return {name: found.with_options_of(self._stand_in(found.skill)) for name, found in skills.items()}

        # A hook is there for its effect, such as an entry in an audit log.
        hooks = snapshot.hooks if self._is_live else ()
        return Snapshot(guarded(snapshot.registered), snapshot.folders, (), hooks, guarded(snapshot.internal))

    def _stand_in(self, skill: Skill) -> Skill:
        skill = dataclasses.replace(skill, run=partial(self._enter, skill), isolated=False)
        if self._is_live:
            return skill
        # An undo would reverse the effect that the recorded call really had.
        return dataclasses.replace(
            skill, approval=False, added_approvals=(), credentials=(), retry=None, undo=None, reconcile=None
        )

    async def _enter(self, skill: Skill, arguments: JsonObject, ctx: Context) -> object:
        call = active_call(ctx)
        if call.id not in self._matches:
            self._matches[call.id] = self._tree[0] if call.parent_id is None else self._match(skill.name, arguments)
        recorded = self._matches[call.id]
        if self._may_run(skill, arguments, recorded):
            if recorded:
                call.recorded_key = recorded.idempotency_key
                self._ran.add(recorded)
            workers = self._runtime.engine.services.workers
            run = partial(workers.run, skill) if skill.isolated and workers else skill.run
            return await run(arguments, ctx)
        if recorded is None:
            message = f"It now calls {skill.name} with {shown(arguments)}, which is not in the record and was not run."
            self._differs(self._tree[0], "calls", message)
            raise SkillError(message, "replay_mismatch")
        self._compare(recorded, "arguments", _requested(recorded), arguments)
        await self._scratch.advance(recorded.ended)
        entry = recorded.entry
        if entry and entry.status in {"succeeded", "undone"}:
            return self._recording.result_of(recorded)
        if entry is None or entry.error is None:
            raise Interrupted("The record has no outcome for this call.")
        kind, error = Interrupted if entry.status == "unknown" else SkillError, entry.error
        raise kind(error.message, error.code, error.retryable, error.details)

    def _match(self, name: str, arguments: JsonObject) -> RecordedCall | None:
        taken = set(self._matches.values())
        free = [call for call in self._tree if call.name == name and call not in taken]
        return next((call for call in free if _requested(call) == arguments), free[0] if free else None)

    def _answer(self, asked: Interaction) -> Decision:
        if asked.kind == "confirmation":
            return self._approver(asked) if self._approver else Decision("deny")
        call = self._matches.get(asked.call_id)
        answer = call.answers.get(asked.number) if call else None
        if call and answer and answer.action == "submit" and call.questions[asked.number].schema == asked.schema:
            return Decision("submit", answer.values)
        return Decision("deny")

    def _script_models(self) -> None:
        """No model is asked: a skill gets the replies that it had."""
        replies = [(event, call, reply) for call in self._tree for event, reply in call.replies]
        replies.sort(key=lambda it: it[0])

        def next_reply(_: Prompt) -> Completion:
            for index, (_event, call, _reply) in enumerate(replies):
                if call in self._ran:
                    return replies.pop(index)[2].completion
            raise ModelError("The record has no reply of a model for this call.")

        settings = self._runtime.settings
        names = ["recorded", *filter(None, [settings.model]), *settings.models]
        self._models |= dict.fromkeys(names, ScriptedModel(*[next_reply] * (len(replies) + 1)))

    def _compare(self, call: RecordedCall, kind: Literal["arguments", "result"], old: Json, new: Json) -> None:
        for change in islice(changes(old, new, partial(self._is_ignored, call.name)), SHOWN_CHANGES):
            subject = "The result" if kind == "result" else "The argument"
            self._differs(call, kind, f"{subject}{change.at} was {shown(change.old)}, and is {shown(change.new)}.")

    def _is_ignored(self, skill_name: str, place: Place, old: Json) -> bool:
        is_image = isinstance(old, dict) and old.get("type") == "image" and "artifact_id" in old
        if is_image or place[-1:] == ("artifact_id",) or (isinstance(old, str) and MARK in old):
            return True
        for rule in self._ignore:
            skills, _, field = rule.partition(":") if ":" in rule.partition("/")[0] else ("*", "", rule)
            name = pointer_to(place) if field.startswith("/") else str(place[-1]) if place else ""
            if fnmatchcase(skill_name, skills) and fnmatchcase(name, field):
                return True
        return False

    def _differs(self, call: RecordedCall, kind: Kind, message: str) -> None:
        difference = Difference(self._recording.task_id, call.step, call.id, call.name, kind, message)
        if difference not in self._report.differences[-SHOWN_CHANGES:]:
            self._report.differences.append(difference)


def _took_its_course(call: RecordedCall) -> bool:
    """Running any other call would not repeat it: its effect was reversed, never happened, or is not known."""
    entry = call.entry
    if call.started is None or call.started.redacted or entry is None or call.was_unknown or _was_taken_back(call):
        return False
    if entry.error is None:
        return entry.status == "succeeded"
    return entry.status == "failed" and not (entry.error.retryable or entry.error.code in _PASSING_FAULTS)


def _was_taken_back(call: RecordedCall) -> bool:
    """Whether it was to be undone, or is itself an undo or a reconciler."""
    entry = call.entry
    return _is_aside(call) or (entry is not None and (entry.status == "undone" or entry.undo_error is not UNSET))


def _is_aside(call: RecordedCall) -> bool:
    return call.parent is not None and call.id.rpartition("/")[2].startswith("@")


def _requested(call: RecordedCall) -> Json:
    """The arguments before an approver changed any."""
    return call.questions[APPROVAL].arguments if APPROVAL in call.questions else call.arguments


def _is_now_accepted(call: RecordedCall, found: Registered) -> bool:
    error = call.entry.error if call.entry and call.was_refused else None
    # Arguments that could not be read at all are refused with no details.
    if error is None or error.details is None or call.name != found.skill.name:
        return False
    is_for_the_skill = error.code == "invalid_arguments" or (error.code == "unknown_skill" and not found.skill.internal)
    return is_for_the_skill and isinstance(call.arguments, dict) and not found.parameters.explain(call.arguments)


def _outcome(entry: CallResult | None) -> str:
    return f"the error {entry.error.code}" if entry and entry.error else "a result"
