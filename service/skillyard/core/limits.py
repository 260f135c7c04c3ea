"""The bounds that keep one request from exhausting the service."""

from typing import Annotated

from msgspec import Meta, Struct

MIB = 1024 * 1024


def _positive(description: str) -> Meta:
    return Meta(gt=0, description=description)


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    body_bytes: Annotated[int, _positive("A JSON request body. Past it: 413.")] = 10 * MIB
    nesting: Annotated[int, _positive("Nesting of a JSON request body. Past it: 422.")] = 128
    upload_bytes: Annotated[int, _positive("One uploaded or written file. Past it: 413.")] = 200 * MIB
    batch_calls: Annotated[int, _positive("Calls in one batch. Past it: 422.")] = 256
    batch_concurrency: Annotated[int, _positive("Calls of one batch running at once. The rest queue.")] = 32
    call_seconds: Annotated[float, _positive("A call's time, unless its skill sets a timeout.")] = 60
    call_depth: Annotated[int, _positive("Depth of child calls. Past it: `limit_exceeded`.")] = 16
    child_calls: Annotated[int, _positive("Child calls in one step. Past it: `limit_exceeded`.")] = 10_000
    threads: Annotated[int, _positive("Sync skills running at once, at each depth. The rest queue.")] = 128
    overdue_threads: Annotated[int, _positive("Timed-out threads of one skill. Past it, that skill is refused.")] = 32
    inline_result_bytes: Annotated[int, _positive("A result kept inline. A larger one becomes an artifact.")] = MIB
    inline_step_bytes: Annotated[int, _positive("Results over 16 KiB that one batch keeps inline, in all.")] = 32 * MIB
    max_steps: Annotated[int, _positive("Model turns in a task, unless it sets `max_steps`.")] = 50
    max_tokens: Annotated[int, _positive("Tokens read and written in a task, unless it sets `max_tokens`.")] = 2_000_000
    steps_in_flight: Annotated[int, _positive("Steps running or queued in a process. Past it: 429.")] = 1024
    queued_runs: Annotated[int, _positive("Runs that a process takes from PostgreSQL's queue at once.")] = 64
    interaction_seconds: Annotated[float, _positive("How long a question stays open.")] = 7 * 24 * 3600
    hold_seconds: Annotated[float, Meta(ge=0, description="How long sleeps, retries and queues keep a step open.")] = 30
    continue_seconds: Annotated[float, _positive('How long "continue" waits on a waiting task.')] = 10
    heartbeat_seconds: Annotated[float, _positive("Time between comments on an idle stream.")] = 15
    outage_seconds: Annotated[float, _positive("How long a running step waits for a database that is out.")] = 10
    lease_seconds: Annotated[float, _positive("How long a silent replica keeps its tasks.")] = 15
    drain_seconds: Annotated[float, _positive("How long a shutdown waits for running steps.")] = 10
