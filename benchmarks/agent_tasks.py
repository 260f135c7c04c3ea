"""Twenty small tasks for `skillyard run` on a real model: python -m benchmarks.agent_tasks [MODEL]"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

SKILLYARD = Path(sys.executable).with_name("skillyard")


@dataclass
class Outcome:
    completed: bool
    answer: str
    calls: list[str]
    files: dict[str, str]

    @classmethod
    def of(cls, events: Iterable[dict], read_artifact: Callable[[str], str]) -> "Outcome":
        outcome = cls(False, "", [], {})
        for event in events:
            data = event["data"]
            match event["type"]:
                case "call.finished" if data["status"] == "succeeded":
                    outcome.calls.append(data["name"])
                case "artifact.created" if data["agent_created"]:
                    path = "/".join(filter(None, [data["relative_path"], data["file_name"]]))
                    outcome.files[path] = read_artifact(data["artifact_id"])
                case "step.finished":
                    outcome.answer = data["output"] or ""
                case "task.finished":
                    outcome.completed = data["status"] == "completed"
        return outcome

    def says(self, wanted: str) -> bool:
        plain = re.sub(r"(?<=\d),(?=\d{3})", "", self.answer)
        return re.search(rf"(?<![\w.]){re.escape(wanted)}(\.0+)?(?!\w|\.\d)", plain, re.IGNORECASE) is not None

    def holds(self, path: str, wanted: str) -> bool:
        return self.files.get(path, "").strip() == wanted


Task = tuple[str, str, Callable[[Outcome], bool]]

TASKS: list[Task] = [
    ("arithmetic", "Divide 98532 by 276.", lambda it: it.says("357")),
    ("arithmetic", "I need the value of 73 * (412 - 158).", lambda it: it.says("18542")),
    ("arithmetic", "Tickets cost 47 euros each. What do 263 tickets cost?", lambda it: it.says("12361")),
    (
        "files",
        "Make a file called door.txt that says: Please knock twice",
        lambda it: it.holds("door.txt", "Please knock twice"),
    ),
    (
        "files",
        "Store the names Ingrid, Tomas and Wale in guests.txt.",
        lambda it: all(name in it.files.get("guests.txt", "") for name in ("Ingrid", "Tomas", "Wale")),
    ),
    (
        "two steps",
        "Find the sum of 48213 and 9679, then save it in a file named total.txt.",
        lambda it: "57892" in it.files.get("total.txt", "").replace(",", ""),
    ),
    (
        "two steps",
        "Save the word harbour in place.txt. After that, open the file and report what is in it.",
        lambda it: it.holds("place.txt", "harbour") and "read_file" in it.calls and it.says("harbour"),
    ),
    (
        "two steps",
        "I want two files: day.txt containing Monday, and month.txt containing April.",
        lambda it: it.holds("day.txt", "Monday") and it.holds("month.txt", "April"),
    ),
    ("no skill", "Which planet is closest to the Sun?", lambda it: it.says("Mercury") and not it.files),
    ("no skill", "What language is mainly spoken in Brazil?", lambda it: it.says("Portuguese") and not it.files),
    ("arithmetic", "What do you get if you take 38457 away from 91203?", lambda it: it.says("52746")),
    ("arithmetic", "Please compute (764 + 188) * 35.", lambda it: it.says("33320")),
    ("arithmetic", "A hall has 62 rows of 48 chairs. How many chairs are there?", lambda it: it.says("2976")),
    (
        "files",
        "Create label.txt. Its text should be: Handle with care",
        lambda it: it.holds("label.txt", "Handle with care"),
    ),
    (
        "files",
        "List the tools hammer, chisel and pliers in a file named kit.md.",
        lambda it: all(item in it.files.get("kit.md", "").lower() for item in ("hammer", "chisel", "pliers")),
    ),
    (
        "two steps",
        "Divide 20736 by 48 and save what you get to share.txt.",
        lambda it: "432" in it.files.get("share.txt", ""),
    ),
    (
        "two steps",
        "Write the word saddle into gear.txt, then read gear.txt and say what it holds.",
        lambda it: it.holds("gear.txt", "saddle") and "read_file" in it.calls and it.says("saddle"),
    ),
    (
        "two steps",
        "Save copper in m.txt and velvet in f.txt.",
        lambda it: it.holds("m.txt", "copper") and it.holds("f.txt", "velvet"),
    ),
    ("no skill", "On which continent is Kenya?", lambda it: it.says("Africa") and not it.files),
    ("no skill", "What is the past tense of 'swim'?", lambda it: it.says("swam") and not it.files),
]


def run(text: str, model: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(SKILLYARD), "run", "--model", model, "--json", text]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        events = map(json.loads, done.stdout.splitlines())
        outcome = Outcome.of(events, lambda name: next(Path(folder).rglob(name)).read_text(errors="replace"))
        outcome.answer = outcome.answer or done.stderr.strip()
        return outcome


def main(model: str = "local") -> None:
    score = 0
    for kind, text, check in TASKS:
        began = time.monotonic()
        outcome = run(text, model)
        passed = outcome.completed and check(outcome)
        score += passed
        print(f"{'pass' if passed else 'FAIL'}  {time.monotonic() - began:4.0f} s  {kind:10}  {text}", flush=True)
        print(f"      {outcome}", flush=True)
    print(f"{score} of {len(TASKS)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
