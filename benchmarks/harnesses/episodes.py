"""Plays a benchmark's right calls to a real service over HTTP, as a model would, and checks each final state."""

import argparse
import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.ports import reserve_port

ROOT = Path(__file__).resolve().parents[2]
TASKS = "/ap/v1/agent/tasks"
UNEXPLAINED = "nothing explains it"


@dataclass
class Episode:
    """`turns` pairs what the user says with the calls that answer it, each a name and its arguments."""

    id: str
    seed: dict
    turns: list[tuple[str, list[tuple[str, dict]]]]
    is_right: Callable[[dict], bool]


class Service:
    def __init__(self, folder, module):
        (folder / "skills").mkdir()
        (folder / "skills/benchmark.py").write_text(f"from {module} import skills\n\nglobals().update(skills())\n")
        self._folder, self.port, self.key = folder, reserve_port(), secrets.token_urlsafe()
        self.log = folder / "log"

    def start(self):
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "skillyard", "serve", "--port", str(self.port)],
                cwd=self._folder,
                env=os.environ | {"PYTHONPATH": path, "SKILLYARD_API_KEY": self.key, "SKILLYARD_BUNDLED": "false"},
                stdout=log,
                stderr=log,
            )

    def kill(self):
        self.process.kill()
        self.process.wait()


class Run:
    def __init__(self, service, client, kill_at):
        self._service, self._client, self._kill_at = service, client, kill_at
        self.calls, self.kills = 0, 0
        self.statuses, self.errors, self.repaired = Counter(), [], 0

    async def play(self, episode):
        """None if its final state is right, and otherwise what may explain that it is not."""
        body = {"additional_input": {"state": episode.seed}}
        task_id, cause = (await self._send("POST", TASKS, body, episode.id))["task_id"], UNEXPLAINED
        for turn, (said, calls) in enumerate(episode.turns):
            for number, (name, arguments) in enumerate(calls):
                function = {"name": name, "arguments": json.dumps(arguments)}
                message = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
                body = {"input": "" if number else said, "additional_input": {"model_output": message}}
                step = await self._send("POST", f"{TASKS}/{task_id}/steps", body, f"{turn}.{number}")
                (entry,) = step["additional_output"]["results"]
                if entry["status"] == "unknown":
                    cause = "a call was unknown"
                elif entry["error"] and entry["error"]["code"] == "invalid_arguments":
                    cause = "an answer breaks its schema"
                self._count(episode, entry)
        state = (await self._send("GET", f"/v1/tasks/{task_id}/state"))["state"]
        return None if episode.is_right(state) else cause

    def _count(self, episode, entry):
        self.calls += 1
        self.statuses[entry["status"]] += 1
        self.repaired += bool(entry["repairs"])
        if entry["status"] == "failed":
            self.errors.append(f"{episode.id}: {entry['name']}: {entry['error']['code']}: {entry['error']['message']}")
        if self.calls in self._kill_at:
            self.kills += 1
            self._service.kill()
            self._service.start()

    async def _send(self, method, path, body=None, key=None):
        """A request that got no answer is sent again. Its key keeps it from running twice."""
        while True:
            try:
                headers = {"Idempotency-Key": key} if key else {}
                response = await self._client.request(method, path, json=body, headers=headers)
            except httpx.TransportError:
                assert self._service.process.poll() is None, self._service.log.read_text()
                await asyncio.sleep(0.2)
                continue
            assert response.is_success, response.text
            return response.json()


async def _run(module, episodes, options):
    total = sum(len(calls) for episode in episodes for _, calls in episode.turns)
    kill_at = {total * number // (options.kills + 1) for number in range(1, options.kills + 1)}
    slots, began = asyncio.Semaphore(options.at_once), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder), module)
        service.start()
        address, headers = f"http://127.0.0.1:{service.port}", {"Authorization": f"Bearer {service.key}"}
        try:
            async with httpx.AsyncClient(base_url=address, headers=headers, timeout=None, trust_env=False) as client:
                run = Run(service, client, kill_at)

                async def play(episode):
                    async with slots:
                        return await run.play(episode)

                outcomes = await asyncio.gather(*map(play, episodes))
        finally:
            service.kill()
    print(*run.errors, sep="\n")
    print(f"{len(episodes)} tasks, {options.at_once} at once, {run.kills} kills, {time.monotonic() - began:.0f} s")
    print(f"{run.calls} calls: {dict(run.statuses)}, {run.repaired} of them repaired")
    print(f"{outcomes.count(None)} final states match")
    for cause in set(outcomes) - {None}:
        ids = [episode.id for episode, outcome in zip(episodes, outcomes, strict=True) if outcome == cause]
        print(f"{len(ids)} differ, and {cause}: {', '.join(ids)}")
    return UNEXPLAINED not in outcomes


def main(module, load_episodes):
    """`module` has `skills()`, which gives the benchmark's tools by name."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--at-once", type=int, default=32)
    parser.add_argument("--kills", type=int, default=0, help="How often to kill the service and start it again.")
    parser.add_argument("--tasks", type=int, help="Only the first so many.")
    options = parser.parse_args()
    sys.exit(0 if asyncio.run(_run(module, load_episodes()[: options.tasks], options)) else 1)
