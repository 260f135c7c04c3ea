"""Runs tasks, steps and calls, and keeps their log. The rest of the service imports the engine from here alone."""

from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.batch import CONDITION_FALSE, Deferred, Group, was_passed_over
from skillyard.engine.call.children import error_of
from skillyard.engine.call.ordering import arrange
from skillyard.engine.call.outcome import Skipped, safe_error, whole_result
from skillyard.engine.call.references import referenced_ids, rename_references, substitute
from skillyard.engine.call.run import needs_approval
from skillyard.engine.call.threads import Threads
from skillyard.engine.context import active_call
from skillyard.engine.context.files import file_chunks
from skillyard.engine.engine import Engine
from skillyard.engine.log.history import decode_step, step_messages
from skillyard.engine.log.reading import decode_event, read_log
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
    sequential_test,
)
from skillyard.engine.task.files import current_files, one_chunk, read_bytes, with_data
from skillyard.engine.task.jobs import Submission
from skillyard.engine.wait.interactions import APPROVAL
from skillyard.engine.wait.text import read_answer

__all__ = [
    "APPROVAL",
    "CONDITION_FALSE",
    "ActiveCall",
    "ActiveStep",
    "BatchInput",
    "Deferred",
    "Engine",
    "Group",
    "Name",
    "Plan",
    "ReplyStream",
    "Request",
    "Services",
    "Skipped",
    "Submission",
    "TaskInput",
    "Threads",
    "active_call",
    "arrange",
    "check_size",
    "choose_model",
    "complete",
    "current_files",
    "decode_event",
    "decode_plan",
    "decode_step",
    "error_of",
    "explained",
    "file_chunks",
    "has_batch",
    "needs_approval",
    "one_chunk",
    "plan_batch",
    "read_answer",
    "read_as",
    "read_bytes",
    "read_log",
    "referenced_ids",
    "rename_references",
    "safe_error",
    "sequential_test",
    "step_messages",
    "substitute",
    "was_passed_over",
    "whole_result",
    "with_data",
]
