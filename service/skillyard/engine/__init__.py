"""Runs tasks, steps and calls, and keeps their log. The rest of the service imports the engine from here alone."""

from skillyard.engine.call.active import ActiveCall, Skipped, Waiting
from skillyard.engine.call.batch import CONDITION_FALSE, Deferred, Group, was_passed_over
from skillyard.engine.call.children import Children
from skillyard.engine.call.model import recorded_reply
from skillyard.engine.call.ordering import arrange, sequential_test
from skillyard.engine.call.outcome import Outcome, Results, safe_error, whole_result
from skillyard.engine.call.policies import needs_approval
from skillyard.engine.call.port import active_call, engine_port
from skillyard.engine.call.references import referenced_ids, rename_references, substitute
from skillyard.engine.call.threads import Threads, WatchedExecutor
from skillyard.engine.call.values import STATE_PREFIX, space_name
from skillyard.engine.call.watchdog import Watchdog
from skillyard.engine.engine import Engine
from skillyard.engine.following import Following, Input, is_at_rest, named_task, rejoin, submit, task_name
from skillyard.engine.log.history import decode_step, result_message, step_messages
from skillyard.engine.log.reading import decode_event, read_log
from skillyard.engine.log.state import state_after
from skillyard.engine.services import Services
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.model import ReplyStream, choose_model, complete
from skillyard.engine.step.plan import (
    BatchInput,
    Name,
    Plan,
    Request,
    TaskInput,
    check_size,
    decode_plan,
    explained,
    has_batch,
    plan_batch,
    read_as,
    read_plan,
)
from skillyard.engine.task.client_skills import client_skills
from skillyard.engine.task.files import (
    current_files,
    file_chunks,
    find_artifact,
    listed_files,
    one_chunk,
    read_bytes,
    read_chunks,
    with_data,
)
from skillyard.engine.task.jobs import Submission
from skillyard.engine.task.resolving import Resolution, find_call
from skillyard.engine.wait.questions import APPROVAL, Decision
from skillyard.engine.wait.text import read_answer

__all__ = [
    "APPROVAL",
    "CONDITION_FALSE",
    "STATE_PREFIX",
    "ActiveCall",
    "ActiveStep",
    "BatchInput",
    "Children",
    "Decision",
    "Deferred",
    "Engine",
    "Following",
    "Group",
    "Input",
    "Name",
    "Outcome",
    "Plan",
    "ReplyStream",
    "Request",
    "Resolution",
    "Results",
    "Services",
    "Skipped",
    "Submission",
    "TaskInput",
    "Threads",
    "Waiting",
    "Watchdog",
    "WatchedExecutor",
    "active_call",
    "arrange",
    "check_size",
    "choose_model",
    "client_skills",
    "complete",
    "current_files",
    "decode_event",
    "decode_plan",
    "decode_step",
    "engine_port",
    "explained",
    "file_chunks",
    "find_artifact",
    "find_call",
    "has_batch",
    "is_at_rest",
    "listed_files",
    "named_task",
    "needs_approval",
    "one_chunk",
    "plan_batch",
    "read_answer",
    "read_as",
    "read_bytes",
    "read_chunks",
    "read_log",
    "read_plan",
    "recorded_reply",
    "referenced_ids",
    "rejoin",
    "rename_references",
    "result_message",
    "safe_error",
    "sequential_test",
    "space_name",
    "state_after",
    "step_messages",
    "submit",
    "substitute",
    "task_name",
    "was_passed_over",
    "whole_result",
    "with_data",
]
