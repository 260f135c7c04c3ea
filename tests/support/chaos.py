"""Two replicas under load, while processes are killed and frozen and the database is restarted."""

import asyncio
import random
import signal
from collections import Counter
from itertools import count

import httpx
import msgspec

from skillyard.core.values import digest
from tests.support.effects import Effects
from tests.support.postgres import Postgres
from tests.support.service import TASKS, Process, call, results, until

LEASE_SECONDS = 3
PATIENCE_SECONDS = 2
CLIENTS = 12
STEPS_IN_A_TASK = 3
MOST_CALLS_BETWEEN_FAULTS = 15_000
NAMES = ["once", "once", "again", "once", "flaky", "charge", "trip", "apart"]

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

@skill(isolated=True)
def apart(label: str, seconds: float) -> str:
    """Has its effect in a worker process."""
    note(label)
    return label
'''


class Chaos:
    def __init__(self, folder, seed, width=0):
        """Each batch has one call of each of `NAMES`, and `width` more that are not safe to repeat."""
        self.names = NAMES + ["once"] * width
        self.folder, self.random, self.effects = folder, random.Random(seed), Effects(folder)
        self.faults = random.Random(seed)
        self.numbers, self.injected, self.replicas = count(), Counter(), []
        self.calls, self.tasks, self.outcomes = 0, [], []
        self.is_over = False
        (folder / "skills/policies.py").write_text(POLICIES)

    async def run(self, calls):
        """Goes on until that many calls are acknowledged and each fault has happened. Returns what became of them."""
        with Postgres() as self.postgres:
            try:
                for _ in range(2):
                    self.replicas.append(await self.new_replica())
                async with asyncio.TaskGroup() as clients:
                    for _ in range(CLIENTS):
                        clients.create_task(self.drive_tasks())
                    longest_gap = min(calls // 12, MOST_CALLS_BETWEEN_FAULTS)
                    while not self.injected or self.calls < calls:
                        for fault in self.faults.sample([self.kill, self.freeze, self.restart_database], 3):
                            goal = self.calls + self.faults.randint(longest_gap // 3, longest_gap)
                            await until(lambda goal=goal: self.calls >= goal, 600)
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

    async def request(self, method, path, body=None):
        """What a careful client does: it repeats a request, on either replica, under one key."""
        headers = {"Idempotency-Key": str(next(self.numbers))}
        while True:
            try:
                client = self.random.choice(self.replicas).client
                reply = await client.request(method, path, json=body, headers=headers, timeout=PATIENCE_SECONDS)
                if reply.status_code != 503:
                    assert reply.status_code == 200, reply.text
                    return msgspec.json.decode(reply.content)
            except httpx.TransportError:
                pass
            await asyncio.sleep(0.1)

    async def drive_tasks(self):
        while not self.is_over:
            task_id = (await self.request("POST", TASKS, {}))["task_id"]
            following, path = asyncio.create_task(self.follow(task_id)), f"{TASKS}/{task_id}/steps"
            steps = []
            for _ in range(STEPS_IN_A_TASK):
                steps.append(await self.request("POST", path, {"additional_input": {"calls": self.new_calls()}}))
                self.calls += len(self.names)
            steps.append(await self.request("POST", path, {"additional_input": {"model_output": "Done."}}))
            assert await following == steps
            self.tasks.append((task_id, digest(steps)))
            for step in steps[:-1]:
                for asked, entry in zip(step["additional_input"]["calls"], results(step), strict=True):
                    self.outcomes.append((asked["name"], asked["arguments"]["label"], entry["status"], entry["error"]))

    def new_calls(self):
        return [
            call(
                name,
                f"c{n}",
                ["c0"] if n == 3 else None,
                label=f"{name}-{next(self.numbers)}",
                seconds=self.random.random() / 20 * (n < len(NAMES)),
            )
            for n, name in enumerate(self.names)
        ]

    async def follow(self, task_id):
        """The steps as the task's stream gave them. It has no gap, however often it is broken."""
        seen, steps = 0, []
        while True:
            client, headers = self.random.choice(self.replicas).client, {"Last-Event-ID": str(seen)}
            try:
                async for event in client.stream_events(
                    "GET", f"/v1/tasks/{task_id}/events", headers=headers, timeout=PATIENCE_SECONDS
                ):
                    seen += 1
                    assert event["id"] == seen
                    if event["type"] == "step.finished":
                        steps.append(event["data"])
                    if event["type"] == "task.finished":
                        return steps
            except httpx.TransportError:
                await asyncio.sleep(0.1)

    async def verify(self, client):
        assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == len(self.tasks)
        for task_id, acknowledged in self.tasks:
            steps = await client.steps(task_id)
            assert digest(steps) == acknowledged and steps[-1]["is_last"]
        ran = self.effects.counts()
        for outcome in self.outcomes:
            self.check_call(*outcome, ran)
        return Counter(status for _, _, status, _ in self.outcomes)

    def check_call(self, name, label, status, error, ran):
        times, undos, entry = ran[label], ran[f"undo-{label}"], (label, status, error)
        if name == "again":
            assert status == "succeeded" and times >= 1, entry
        elif name == "charge":
            decision = self.folder / "decided" / label
            is_charged = decision.is_symlink() and decision.readlink().name == "charged"
            assert status == ("succeeded" if is_charged else "failed") and ran[f"try-{label}"] <= 1, entry
        elif name == "trip":
            is_in_doubt = status == "unknown" or "could not be undone" in error["message"]
            assert undos <= times <= 1 and (undos == times or is_in_doubt), entry
        else:
            assert times in {"succeeded": {1}, "unknown": {0, 1}, "skipped": {0}}[status], entry
