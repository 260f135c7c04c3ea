import asyncio
import time
from datetime import datetime

from tests.support.postgres import shared_server
from tests.support.service import Process, call, until

SKILL = """
import asyncio
from skillyard import Limit, skill

@skill(limit=Limit("gateway", concurrent=2, per_second=5))
async def pay(port: int, label: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(label.encode() + b"\\n")
    await reader.read()
    writer.close()
"""


class Gateway:
    """It goes on with a request whose sender has died, as a real one would."""

    def __init__(self):
        self.now = self.most = 0
        self.arrivals, self.labels = [], []

    async def serve(self, reader, writer):
        self.now += 1
        self.most = max(self.most, self.now)
        self.labels.append((await reader.readline()).decode().strip())
        self.arrivals.append(time.time())
        await asyncio.sleep(0.6 if len(self.labels) % 8 == 0 else 0.05)
        self.now -= 1
        writer.close()


async def test_a_limit_holds_over_two_replicas_while_one_is_killed(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/pay.py").write_text(SKILL)
    gateway, arguments = Gateway(), ("--database", shared_server().new_database())
    env = {"SKILLYARD_LIMITS_LEASE_SECONDS": "2", "SKILLYARD_LIMITS_HOLD_SECONDS": "1"}
    async with (
        await asyncio.start_server(gateway.serve, "127.0.0.1", 0) as listener,
        Process(tmp_path, *arguments, env=env) as one,
        Process(tmp_path, *arguments, env=env) as two,
    ):
        port, tasks = listener.sockets[0].getsockname()[1], []
        for number in range(10):
            client = (one, two)[number % 2].client
            calls = [call("pay", port=port, label=f"{number}.{part}") for part in range(3)]
            tasks.append(await client.create_task(calls=calls))
            await client.post(f"/v1/tasks/{tasks[-1]}/run")
        await until(lambda: len(gateway.labels) >= 8)
        one.kill()
        for task_id in tasks:
            await two.client.until_status(task_id, "completed")
        statuses = [entry["status"] for entry in (await two.client.ok("GET", "/v1/calls"))["calls"]]
        intents = {
            event["data"]["arguments"]["label"]: datetime.fromisoformat(event["time"]).timestamp()
            for task_id in tasks
            for event in await two.client.events(task_id, "call.started")
        }
    assert gateway.most == 2
    # A call starts between its intent and its arrival, so no pause of any process can make six seem too close.
    for moment in intents.values():
        later = [
            at for label, at in zip(gateway.labels, gateway.arrivals, strict=True) if label and intents[label] >= moment
        ]
        assert sum(at < moment + 1 for at in later) <= 5
    assert len(set(gateway.labels)) == len(gateway.labels) >= 28
    assert statuses.count("succeeded") >= 28 and set(statuses) <= {"succeeded", "unknown"}
