"""The sweep is off unless a test is about it, so whatever runs here was run by the queue."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from skillyard import skill
from skillyard.core import tasks
from skillyard.core.errors import Unavailable
from skillyard.engine.task import recovery
from skillyard.runtime import Runtime
from skillyard.settings import Settings
from skillyard.store import jobs
from skillyard.store.jobs import RUNS, JobQueue
from tests.support.postgres import Postgres, ask, shared_server
from tests.support.service import call, until
from tests.support.web import LOOPBACK, site


@pytest.fixture(autouse=True)
def quick_beats_and_no_sweep(monkeypatch):
    monkeypatch.setattr(jobs, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(recovery, "SWEEP_SECONDS", 3600)


@pytest.fixture
def url():
    return shared_server().new_database()


@pytest.fixture
async def queue_at():
    async with AsyncExitStack() as stack:

        async def opened(url, do=None, lease_seconds=60):
            queue = JobQueue(url, lease_seconds)
            await queue.open()
            stack.push_async_callback(queue.aclose)
            if do:
                queue.take(RUNS, do, 2)
                queue.start()
            return queue

        yield opened


def jobs_left(url):
    return ask(url, "SELECT count(*) FROM procrastinate_jobs")


def jobs_made(url):
    return ask(url, "SELECT coalesce(pg_sequence_last_value('procrastinate_jobs_id_seq'), 0)")


class Held:
    def __init__(self):
        self.begun, self.release = [], asyncio.Event()

        @skill(name="hold", description="Wait.")
        async def hold(label: int) -> None:
            await self.job("", label)

        self.skill = hold

    async def job(self, tenant, task_id):
        self.begun.append(task_id)
        await self.release.wait()


async def start_run(client, label=0, **more):
    task_id = await client.create_task(calls=[call("hold", label=label)], **more)
    await client.ok("POST", f"/v1/tasks/{task_id}/run")
    return task_id


async def test_runs_are_shared_out_within_each_replicas_limit_and_their_jobs_deleted(serve, url):
    one, other = Held(), Held()
    client, _ = [await serve(held.skill, database=url, limits={"queued_runs": 2}) for held in (one, other)]
    task_ids = [await start_run(client, label) for label in range(7)]
    await until(lambda: len(one.begun) == len(other.begun) == 2)
    assert 'skillyard_queue_depth{queue="runs"} 3.0' in (await client.get("/metrics")).text
    one.release.set()
    other.release.set()
    for task_id in task_ids:
        await client.until_status(task_id, "completed")
    assert sorted(one.begun + other.begun) == list(range(7))
    await until(lambda: jobs_left(url) == 0)
    assert ask(url, "SELECT count(*) FROM procrastinate_events") == 0


async def test_the_sweep_takes_a_run_whose_job_is_lost_and_leaves_a_backlog_alone(serve, url, monkeypatch):
    monkeypatch.setattr(recovery, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(tasks, "QUEUE_SECONDS", 1)
    held = Held()
    client = await serve(held.skill, database=url, limits={"queued_runs": 1})
    *_, lost = [await start_run(client, label) for label in range(3)]
    ask(url, f"DELETE FROM procrastinate_jobs WHERE args->>'task_id' = '{lost}' RETURNING id")
    await until(lambda: 2 in held.begun)
    assert sorted(held.begun) == [0, 2]


async def test_a_webhook_is_delivered_once_by_a_job(serve, url):
    held = Held()
    held.release.set()
    async with site() as receiver:
        client, _ = [await serve(held.skill, database=url, egress=LOOPBACK) for _ in range(2)]
        step = await client.calls(call("hold", label=0), webhook=receiver.url)
        await until(lambda: ask(url, "SELECT count(*) FROM entries WHERE space = 'outbox'") == jobs_left(url) == 0)
        assert [json.loads(seen.body)["data"]["task_id"] for seen in receiver.requests] == [step["task_id"]]
    assert jobs_made(url) >= 1


async def test_a_command_that_does_not_serve_has_no_queue(url, tmp_path):
    async with Runtime(Settings(database=url, data=str(tmp_path), skills=(), bundled=False), "work") as runtime:
        assert runtime.engine.services.queue is None
    assert ask(url, "SELECT to_regclass('procrastinate_jobs')") is None


async def test_processes_that_start_together_share_one_schema(url, queue_at):
    queues = await asyncio.gather(*(queue_at(url) for _ in range(4)))
    await queues[0].enqueue("tenant", "task")
    assert [await queue.depth() for queue in queues] == [1] * 4


async def test_a_later_migration_of_the_library_is_applied_once(url, queue_at, monkeypatch, tmp_path):
    await queue_at(url)
    (tmp_path / "99.sql").write_text("CREATE TABLE later (share TEXT); INSERT INTO later VALUES ('100%');")
    monkeypatch.setattr(jobs.SchemaManager, "get_migrations_path", lambda: str(tmp_path))
    await asyncio.gather(queue_at(url), queue_at(url))
    assert ask(url, "SELECT array_agg(share) FROM later") == ["100%"]


async def test_a_silent_workers_job_is_taken_over(url, queue_at):
    await (await queue_at(url)).enqueue("tenant", "task")
    ask(url, "SELECT (procrastinate_fetch_job_v2(NULL, worker_id)).id FROM procrastinate_register_worker_v1()")
    held = Held()
    held.release.set()
    await queue_at(url, held.job, lease_seconds=0.3)
    await until(lambda: jobs_left(url) == 0)
    assert held.begun == ["task"]


async def test_a_job_that_never_reached_a_live_worker_is_taken_back_and_one_in_hand_is_not(url, queue_at):
    held = Held()
    queue = await queue_at(url, held.job)
    await queue.enqueue("tenant", "in hand")
    await until(lambda: held.begun)
    ask(
        url,
        "INSERT INTO procrastinate_jobs (queue_name, task_name, args, status, worker_id) SELECT 'runs', 'runs', "
        """'{"tenant": "", "task_id": "lost"}', 'doing', id FROM procrastinate_workers RETURNING id""",
    )
    await until(lambda: "lost" in held.begun)
    held.release.set()
    await until(lambda: jobs_left(url) == 0)
    assert held.begun == ["in hand", "lost"]


async def test_a_run_is_announced_and_does_not_wait_for_a_beat(serve, url, monkeypatch):
    monkeypatch.setattr(jobs, "BEAT_SECONDS", 3600)
    held = Held()
    held.release.set()
    client = await serve(held.skill, database=url)
    for label in range(3):
        await client.until_status(await start_run(client, label), "completed")


async def test_a_worker_beats_and_takes_jobs_after_an_outage_with_a_job_still_in_hand(queue_at, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0.5)
    held = Held()
    with Postgres() as server:
        queue = await queue_at(server.url(), held.job)
        await queue.enqueue("tenant", "long")
        await until(lambda: held.begun)
        await asyncio.to_thread(server.stop, "fast")
        await asyncio.to_thread(server.start)
        beats = "SELECT bool_and(last_heartbeat > pg_postmaster_start_time()) FROM procrastinate_workers"
        await until(lambda: ask(server.url(), beats))
        await (await queue_at(server.url())).enqueue("tenant", "after")
        await until(lambda: held.begun == ["long", "after"])
        await queue.aclose()


async def test_a_job_that_a_shutdown_cuts_short_goes_to_another_process_without_a_wait(url, queue_at):
    leaving, staying = Held(), Held()
    queue = await queue_at(url, leaving.job)
    await queue.enqueue("tenant", "first")
    await until(lambda: leaving.begun)
    queue.stop()
    leaving.release.set()
    await queue.enqueue("tenant", "second")
    await queue.aclose()
    await queue_at(url, staying.job)
    await until(lambda: sorted(staying.begun) == ["first", "second"])
    assert leaving.begun == ["first"]


async def test_a_job_that_raises_is_deleted_and_stops_no_other(url, queue_at, caplog):
    async def fail(tenant, task_id):
        raise ValueError(task_id)

    queue = await queue_at(url, fail)
    for number in range(5):
        await queue.enqueue("tenant", str(number))
    await until(lambda: jobs_left(url) == 0)
    assert caplog.messages.count("A job failed") == 5


async def test_a_queue_that_stalls_holds_nothing_back_from_the_sweep(url, queue_at, monkeypatch):
    queue = await queue_at(url)
    queue.take(RUNS, Held().job, 1)
    await queue.enqueue("tenant", "task")
    assert "task" in await queue.waiting()
    monkeypatch.setattr(jobs, "QUEUE_SECONDS", 0)
    assert "task" not in await queue.waiting()


async def test_it_refuses_during_an_outage_and_recovers_by_itself(queue_at, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0.5)
    held = Held()
    with Postgres() as server:
        queue = await queue_at(server.url(), held.job)
        await queue.enqueue("tenant", "before")
        await until(lambda: held.begun)
        await asyncio.to_thread(server.stop, "fast")
        held.release.set()
        with pytest.raises(Unavailable, match="job queue"):
            await queue.enqueue("tenant", "during")
        await asyncio.to_thread(server.start)
        await until(lambda: jobs_left(server.url()) == 0)
        await queue.enqueue("tenant", "after")
        await until(lambda: "after" in held.begun)
        await queue.aclose()
    assert "during" not in held.begun
