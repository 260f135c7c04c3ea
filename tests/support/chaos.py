"""Two replicas under load, while processes are killed and frozen and the database is restarted."""

import asyncio
import random
import signal
from collections import Counter
from itertools import count

import httpx

from tests.support.effects import Effects
from tests.support.postgres import Postgres
from tests.support.service import TASKS, Process, call, results, until

LEASE_SECONDS = 3
CLIENTS = 12
STEPS_IN_A_TASK = 3
NAMES = ["once", "once", "again", "once", "flaky", "charge", "trip"]

POLICIES = '''
import asyncio, contextlib, os, uuid
from skillyard import Context, Limit, Retry, SkillError, skill

def note(label):
    with open("effects", "a") as effects:
        effects.write(label + "\\n")

def decide(name, word):
    """The word of whoever came first, in any process."""
    os.makedirs("decided", exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(word, f"decided/{name}")
    return os.readlink(f"decided/{name}")

@skill(retry=Retry(attempts=8, delay=0.01))
async def flaky(label: str, seconds: float) -> str:
    """Fails at its first try."""
    if decide(label, own := uuid.uuid4().hex) == own:
        raise SkillError("Not yet.", retryable=True)
    note(label)
    return label

@skill(limit=Limit("gateway", concurrent=8), reconcile="look_up")
async def charge(label: str, seconds: float) -> str:
    """Whoever comes first decides, as at a payment service: this call, or the look-up that voids it."""
    await asyncio.sleep(seconds)
    note("try-" + label)
    if decide(label, "charged") != "charged":
        raise SkillError("That charge is void.")
    await asyncio.sleep(seconds)
    return label

@skill(internal=True, idempotent=True)
async def look_up(arguments: dict, idempotency_key: str) -> str:
    """Finds a charge."""
    if decide(arguments["label"], "void") == "void":
        raise SkillError("There is no such charge.", "not_done")
    return arguments["label"]

@skill(undo="unbook")
async def book(label: str) -> str:
    """Has an effect that can be undone."""
    note(label)
    return label

@skill(internal=True)
async def unbook(arguments: dict, result: str) -> None:
    """Undoes it."""
    note("undo-" + result)

@skill(replayable=True, on_failure="undo")
async def trip(ctx: Context, label: str, seconds: float) -> None:
    """Books, sleeps and fails."""
    await ctx.call("book", {"label": label})
    await ctx.sleep(seconds)
    raise SkillError("Sold out.")
'''


class Chaos:
    def __init__(self, folder, seed):
        self.folder, self.random, self.effects = folder, random.Random(seed), Effects(folder)
        self.faults = random.Random(seed)
        self.numbers, self.injected, self.replicas = count(), Counter(), []
        self.acknowledged, self.streams = [], {}
        self.is_over = False
        (folder / "skills/policies.py").write_text(POLICIES)

    @property
    def calls(self):
        return sum(len(results(step)) for step in self.acknowledged)

    async def run(self, calls):
        """Goes on until that many calls are acknowledged and each fault has happened. Returns what became of them."""
        with Postgres() as self.postgres:
            try:
                for _ in range(2):
                    self.replicas.append(await self.new_replica())
                async with asyncio.TaskGroup() as clients:
                    for _ in range(CLIENTS):
                        clients.create_task(self.drive_tasks())
                    while not self.injected or self.calls < calls:
                        for fault in self.faults.sample([self.kill, self.freeze, self.restart_database], 3):
                            goal = self.calls + self.faults.randint(calls // 40, calls // 12)
                            await until(lambda goal=goal: self.calls >= goal, 120)
                            await fault(self.faults.randrange(2))
                            self.injected[fault.__name__] += 1
                    self.is_over = True
                return await self.verify(self.replicas[0].client)
            finally:
                for replica in self.replicas:
                    await replica.__aexit__()

    async def new_replica(self):
        env = {"SKILLYARD_LIMITS_LEASE_SECONDS": str(LEASE_SECONDS), "SKILLYARD_LIMITS_HOLD_SECONDS": "300"}
        return await Process(self.folder, "--database", self.postgres.url(), env=env).__aenter__()

    async def kill(self, index):
        killed = self.replicas[index]
        killed.kill()
        self.replicas[index] = await self.new_replica()
        await killed.__aexit__()

    async def freeze(self, index):
        self.replicas[index].process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS + self.faults.uniform(1, 2))
        self.replicas[index].process.send_signal(signal.SIGCONT)

    async def restart_database(self, index):
        await asyncio.to_thread(self.postgres.stop, ("immediate", "fast")[index])
        await asyncio.to_thread(self.postgres.start)

    async def post(self, path, body):
        """What a careful client does: it repeats a request, on either replica, under one key."""
        headers = {"Idempotency-Key": str(next(self.numbers))}
        while True:
            try:
                reply = await self.random.choice(self.replicas).client.post(path, json=body, headers=headers, timeout=2)
                if reply.status_code != 503:
                    assert reply.status_code == 200, reply.text
                    return reply.json()
            except httpx.TransportError:
                pass
            await asyncio.sleep(0.1)

    async def drive_tasks(self):
        while not self.is_over:
            task_id = (await self.post(TASKS, {}))["task_id"]
            following = asyncio.create_task(self.follow(task_id))
            for _ in range(STEPS_IN_A_TASK):
                calls = [
                    call(
                        name,
                        f"c{n}",
                        ["c0"] if n == 3 else None,
                        label=f"{name}-{next(self.numbers)}",
                        seconds=self.random.random() / 20,
                    )
                    for n, name in enumerate(NAMES)
                ]
                self.acknowledged.append(
                    await self.post(f"{TASKS}/{task_id}/steps", {"additional_input": {"calls": calls}})
                )
            await self.post(f"{TASKS}/{task_id}/steps", {"additional_input": {"model_output": "Done."}})
            await following

    async def follow(self, task_id):
        seen = self.streams[task_id] = []
        while not seen or seen[-1]["type"] != "task.finished":
            client, headers = self.random.choice(self.replicas).client, {"Last-Event-ID": str(len(seen))}
            try:
                async for event in client.stream_events(
                    "GET", f"/v1/tasks/{task_id}/events", headers=headers, timeout=2
                ):
                    seen.append(event)
            except httpx.TransportError:
                await asyncio.sleep(0.1)

    async def verify(self, client):
        tasks = (await client.ok("GET", "/v1/tasks?limit=10000"))["tasks"]
        assert {task["task_id"]: task["status"] for task in tasks} == dict.fromkeys(self.streams, "completed")
        stored, ran, statuses = {}, self.effects.counts(), Counter()
        for task_id, seen in self.streams.items():
            assert [event["id"] for event in seen] == list(range(1, len(seen) + 1))
            assert seen == await client.events(task_id)
            steps = await client.steps(task_id)
            assert len(steps) == STEPS_IN_A_TASK + 1
            stored |= {step["step_id"]: step for step in steps}
        for step in self.acknowledged:
            assert stored[step["step_id"]] == step
            for asked, entry in zip(step["additional_input"]["calls"], results(step), strict=True):
                self.check_call(asked["name"], asked["arguments"]["label"], entry, ran)
                statuses[entry["status"]] += 1
        return statuses

    def check_call(self, name, label, entry, ran):
        status, times, undos = entry["status"], ran[label], ran[f"undo-{label}"]
        if name == "again":
            assert status == "succeeded" and times >= 1, entry
        elif name == "charge":
            decision = self.folder / "decided" / label
            is_charged = decision.is_symlink() and decision.readlink().name == "charged"
            assert status == ("succeeded" if is_charged else "failed") and ran[f"try-{label}"] <= 1, entry
        elif name == "trip":
            is_in_doubt = status == "unknown" or "could not be undone" in entry["error"]["message"]
            assert undos <= times <= 1 and (undos == times or is_in_doubt), entry
        else:
            assert times in {"succeeded": {1}, "unknown": {0, 1}, "skipped": {0}}[status], entry
