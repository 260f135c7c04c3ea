"""What the log says of a batch so far: the basis of both recovery and resuming."""

from collections.abc import Iterator

import msgspec
from msgspec import UNSET, Struct, UnsetType

from skillyard.core.calls import CallResult
from skillyard.core.events import (
    EVENT_DATA,
    REPLAYED,
    CallFinished,
    CallResolved,
    CallRetrying,
    CallSettling,
    CallStarted,
    ModelReplied,
)
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.store import Store
from skillyard.core.tasks import Artifact
from skillyard.core.values import Json
from skillyard.core.waits import AnyWait, Ending, Wait, WaitEnded
from skillyard.engine.log.reading import read_replayed

# The last part of the id of a call that undoes or reconciles its parent.
UNDO, RECONCILE = "@undo", "@reconcile"
# A result up to this size is always kept inline, and is not counted against its batch.
SMALL_RESULT_BYTES = 16 * 1024


class WaitRecord(Struct):
    wait: AnyWait
    ending: Ending | None = None


class CallRecord(Struct, eq=False):
    id: str
    name: str
    parent_id: str | None
    request_digest: str | UnsetType = UNSET
    started: CallStarted | None = None
    # The arguments, as they are shown, of one that has not started.
    asked_with: Json = None
    # Whether the try that `started` began is still open: running, or paused inside its code.
    is_open: bool = False
    attempts: int = 0
    settling: CallResult | None = None
    entry: CallResult | None = None
    first_failure: CallResult | None = None
    # How many calls of the batch had finished when this one was first heard of, and when it finished.
    asked_at: int = 0
    finished_at: int = 0
    # Where the log has them redacted, the real values last as long as the step does.
    real_arguments: Json = UNSET
    real_result: Json = UNSET

    @property
    def is_final(self) -> bool:
        return self.entry is not None and self.entry.status != "waiting"

    @property
    def was_cut_short(self) -> bool:
        return self.is_open and self.entry is None


class Replay(Struct):
    """A running step notes each event here as it writes it, so this is the same whether or not it was read back."""

    calls: dict[str, CallRecord] = {}
    # By call id, kind and number. Questions of every kind are counted together.
    waits: dict[tuple[str, str, int], WaitRecord] = {}
    replies: dict[tuple[str, str], ModelReplied] = {}
    artifacts: list[tuple[str | None, Artifact]] = []
    # Calls with a wait in or below them that has ended since they last ran.
    woken: set[str] = set()
    _waited: set[str] = set()
    _waits_by_id: dict[str, WaitRecord] = {}
    _children: dict[str | None, list[CallRecord]] = {}
    _finishes: int = 0
    inline_bytes: int = 0

    @classmethod
    async def load(cls, store: Store, task_id: str, batch: int, until: str | None = None) -> "Replay":
        """Read the batch that began at the event `batch`, through the step `until` or to the end of the log."""
        replay, step_began, step_id = cls(), batch, None
        entered_at: dict[str, int] = {}
        ended_at: dict[str, int] = {}
        async for event in read_replayed(store, task_id, batch - 1):
            if event.type == "step.started":
                if until and step_id == until:
                    break
                step_began, step_id = event.id, event.step_id
            elif event.type in REPLAYED:
                data: object = msgspec.json.decode(event.data, type=EVENT_DATA[event.type])
                if isinstance(data, Artifact):
                    replay.artifacts.append((event.step_id, data))
                elif not isinstance(data, CallResolved) or data.batch == batch:
                    replay.note(data)
                if isinstance(data, CallFinished) and len(event.data) > SMALL_RESULT_BYTES:
                    replay.inline_bytes += len(event.data)
                if isinstance(data, CallStarted):
                    # A step reads the log as it begins, so the call may not have seen a wait end after that.
                    entered_at[data.id] = step_began
                elif isinstance(data, Answer | WaitEnded):
                    ended_at |= dict.fromkeys(replay.waiters(data.wait_id), event.id)
        replay.woken = {call_id for call_id, at in ended_at.items() if at > entered_at.get(call_id, 0)}
        return replay

    def note(self, data: object) -> None:
        match data:
            case CallStarted():
                record = self._record(data)
                record.started, record.is_open, record.entry, record.attempts = data, True, None, data.attempt
                record.request_digest, record.asked_with = data.request_digest, None
                if self.waits:
                    self._forget_pauses(data.id)
            case CallResolved():
                self.note_finished(data, data.entry)
                if data.resume:
                    self._forget_skipped()
            case CallSettling():
                self._record(data).settling = data.entry
            case CallFinished():
                self.note_finished(data, data.entry)
            case CallRetrying():
                self._reopen(record := self._record(data))
                record.attempts, record.request_digest = data.attempt, data.request_digest
            case Interaction() | Wait():
                key = data.call_id, data.kind if isinstance(data, Wait) else "question", data.number
                self.waits[key] = self._waits_by_id[data.wait_id] = WaitRecord(data)
                self._waited.update(lineage(data.call_id))
            case Answer() | WaitEnded() if data.wait_id in self._waits_by_id:
                self._waits_by_id[data.wait_id].ending = data
            case ModelReplied():
                self.replies[data.call_id, data.key] = data

    def note_finished(self, finished: CallFinished, entry: CallResult) -> CallRecord:
        record = self._record(finished)
        record.entry, record.request_digest = entry, finished.request_digest or record.request_digest
        if finished.arguments is not UNSET:
            record.asked_with = finished.arguments
        if entry.status != "waiting":
            self._finishes += 1
            record.is_open, record.finished_at = False, self._finishes
        if entry.status == "succeeded" and record.parent_id and record.started and not record.started.undo:
            # Nothing needs a child's arguments again, and a step may have thousands of children.
            record.started.arguments = {}
        if entry.status in {"failed", "unknown"}:
            record.first_failure = record.first_failure or entry
        return record

    def waiters(self, wait_id: str) -> list[str]:
        """The call that has the wait, and those above it."""
        record = self._waits_by_id.get(wait_id)
        return lineage(record.wait.call_id) if record else []

    def sleeps(self, call_id: str) -> bool:
        """Whether running a waiting call gains nothing, since no wait in or below it has ended."""
        return call_id in self._waited and call_id not in self.woken

    def has_children(self, parent_id: str) -> bool:
        return parent_id in self._children

    def children(self, parent_id: str | None) -> list[CallRecord]:
        """Those that the parent asked for itself, so neither its undo nor its reconciler."""
        found = self._children.get(parent_id, ())
        return [child for child in found if not (parent_id and child.id.endswith((f"/{UNDO}", f"/{RECONCILE}")))]

    def descendants(self, parent_id: str) -> Iterator[CallRecord]:
        for child in self.children(parent_id):
            yield child
            yield from self.descendants(child.id)

    def has_undone_below(self, parent_id: str) -> bool:
        """An undo that did not succeed counts too, since it may have had its effect."""
        entries = (child.entry for child in self.descendants(parent_id))
        return any(entry and (entry.status == "undone" or entry.undo_error) for entry in entries)

    def _record(self, data: CallStarted | CallFinished | CallRetrying) -> CallRecord:
        record = self.calls.get(data.id)
        if record is None:
            record = self.calls[data.id] = CallRecord(data.id, data.name, data.parent_id, asked_at=self._finishes)
            self._children.setdefault(data.parent_id, []).append(record)
        return record

    def _reopen(self, record: CallRecord) -> None:
        """For another try. Of its children, only those that failed retryably or never started run again."""
        record.is_open, record.attempts = False, 0
        record.entry = record.settling = record.first_failure = None
        self._forget_pauses(record.id)
        for child in _not_made_good(self.children(record.id)):
            error = child.entry and child.entry.error
            is_safe = child.started is not None and (child.started.repeatable or not self.children(child.id))
            if child.started is None or (error and error.retryable and is_safe):
                self._reopen(child)
                self._waited.discard(child.id)

    def _forget_pauses(self, call_id: str) -> None:
        for kind in "retry", "limit":
            self.waits.pop((call_id, kind, 0), None)

    def _forget_skipped(self) -> None:
        for record in self.children(None):
            if record.entry and record.entry.status == "skipped" and record.entry.error and record.entry.error.details:
                record.entry = None


def _not_made_good(children: list[CallRecord]) -> Iterator[CallRecord]:
    """Leaves out a child that its parent's code asked for again once it had failed, and that then succeeded.

    Code has its children numbered. A flow names its own, and never asks for one again.
    """
    done = [it for it in children if it.entry and it.entry.status == "succeeded" and it.id.rpartition("/")[2].isdigit()]
    last_done = {child.request_digest: child.asked_at for child in done}
    return (child for child in children if last_done.get(child.request_digest, -1) < child.finished_at)


def lineage(call_id: str) -> list[str]:
    """The call's id and those of the calls above it."""
    ids = [call_id]
    while above := ids[-1].rpartition("/")[0]:
        ids.append(above)
    return ids


def is_within(call_id: str, root_id: str) -> bool:
    return call_id == root_id or call_id.startswith(f"{root_id}/")
