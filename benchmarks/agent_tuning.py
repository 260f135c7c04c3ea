"""The small tasks on which prompts are tuned, in one service: python -m benchmarks.agent_tuning [MODEL]"""

import asyncio
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.agent_tasks import Outcome
from tests.support.service import TASKS, Client, Process


@dataclass
class Task:
    """`says` lists answers between bars. A file must hold a text exactly, or all the parts in a list."""

    text: str
    says: str = ""
    writes: dict[str, str | list[str]] = field(default_factory=dict)
    calls: str = ""
    given: dict[str, str] = field(default_factory=dict)

    def done(self, outcome: Outcome) -> bool:
        return (
            outcome.completed
            and (not self.says or any(map(outcome.says, self.says.split("|"))))
            and (not self.calls or self.calls in outcome.calls)
            and all(
                outcome.holds(path, wanted)
                if isinstance(wanted, str)
                else all(part in outcome.files.get(path, "").lower() for part in wanted)
                for path, wanted in self.writes.items()
            )
        )

    def overdone(self, outcome: Outcome) -> bool:
        """Whether a file was written twice, or unasked."""
        return outcome.calls.count("write_file") > len(outcome.files) or bool(outcome.files.keys() - self.writes)


KINDS = {
    "arithmetic": [
        Task("How much is 7359 plus 88214?", "95573"),
        Task("Compute 19 * 23 * 41.", "17917"),
        Task("What's 15% of 2840?", "426"),
        Task("A shelf has 58 books and there are 39 shelves. Total number of books?", "2262"),
        Task("square root of 54756", "234"),
        Task("I had 9120 points and lost 3476. How many are left?", "5644"),
        Task("Calculate 2 to the power of 17", "131072"),
        Task("If 8736 sweets are shared equally among 48 children, how many does each get?", "182"),
        Task("Solve: (55 + 89) * 12 - 300", "1428"),
        Task("How many minutes are there in 93 hours?", "5580"),
    ],
    "files": [
        Task("Write 'Meeting moved to Friday' to memo.txt", writes={"memo.txt": "Meeting moved to Friday"}),
        Task('Please create hello.py containing print("hi")', writes={"hello.py": 'print("hi")'}),
        Task("Put the colours red, teal and amber into colours.md", writes={"colours.md": ["red", "teal", "amber"]}),
        Task("I need a file pin.txt with the text 0042-XK in it.", writes={"pin.txt": "0042-XK"}),
        Task(
            'Save the sentence "The quick otter swims upstream." as otter.txt',
            writes={"otter.txt": "The quick otter swims upstream."},
        ),
        Task(
            "Jot down a to-do list in todo.txt: call the bank, water plants, fix bike",
            writes={"todo.txt": ["call the bank", "water plants", "fix bike"]},
        ),
        Task("New file, name it status.log, content: all systems go", writes={"status.log": "all systems go"}),
        Task("What does secret.txt say?", "marmalade", given={"secret.txt": "marmalade"}),
        Task("Who is the owner, according to info.txt?", "Priya", given={"info.txt": "Owner: Priya\nRoom: 12"}),
        Task("Record the word quartz in mineral.txt", writes={"mineral.txt": "quartz"}),
    ],
    "two steps": [
        Task("Add 1234 and 8765 and save the answer to sum.txt", writes={"sum.txt": "9999"}),
        Task("Compute 84 * 77, then write it into product.txt.", writes={"product.txt": "6468"}),
        Task("Write the result of 9000 / 125 to q.txt", writes={"q.txt": "72"}),
        Task("What is 61 squared? Put the answer in square.txt.", writes={"square.txt": "3721"}),
        Task("Calculate 530 - 187 and store the outcome in a file called diff.txt", writes={"diff.txt": "343"}),
        Task("Create area.txt holding the area of a 37 by 52 rectangle.", writes={"area.txt": "1924"}),
        Task("First work out 12 * 365. Second, save that number as days.txt.", writes={"days.txt": "4380"}),
        Task(
            "Write pebble into s.txt and then read it back to me.",
            "pebble",
            writes={"s.txt": "pebble"},
            calls="read_file",
        ),
        Task(
            'Create note.txt with the text "buy milk", then read note.txt and tell me what you find.',
            "buy milk",
            writes={"note.txt": "buy milk"},
            calls="read_file",
        ),
        Task(
            "Store 5521 in code.txt. Then check the file by reading it, and show me the contents.",
            "5521",
            writes={"code.txt": "5521"},
            calls="read_file",
        ),
        Task(
            "Make a file tree.txt saying willow, then list the files.",
            "tree.txt",
            writes={"tree.txt": "willow"},
            calls="list_files",
        ),
        Task(
            "Create one.txt containing alpha and two.txt containing beta.",
            writes={"one.txt": "alpha", "two.txt": "beta"},
        ),
        Task("Save cat to pet.txt. Also save oak to plant.txt.", writes={"pet.txt": "cat", "plant.txt": "oak"}),
        Task("Write yes in y.txt and no in n.txt", writes={"y.txt": "yes", "n.txt": "no"}),
        Task(
            "Make first.md with the text Dawn and last.md with the text Dusk.",
            writes={"first.md": "Dawn", "last.md": "Dusk"},
        ),
        Task(
            "Copy the contents of src.txt to dst.txt",
            writes={"dst.txt": "violet hill"},
            given={"src.txt": "violet hill"},
        ),
        Task(
            "Read input.txt and write its content to a file called result.txt",
            writes={"result.txt": "Good evening!"},
            given={"input.txt": "Good evening!"},
        ),
        Task("Read the number in n.txt and multiply it by 13.", "6097", given={"n.txt": "469"}),
    ],
    "no skill": [
        Task("Who wrote Romeo and Juliet?", "Shakespeare"),
        Task("What is the capital of Japan?", "Tokyo"),
        Task("Name the largest ocean.", "Pacific"),
        Task("What colour do you get by mixing blue and yellow?", "green"),
        Task("Translate 'thank you' into French.", "merci"),
        Task("How many days are in a week?", "7|seven"),
        Task("Give the antonym of 'tall'.", "short"),
        Task("What is the chemical symbol for gold?", "Au"),
        Task("What's the plural of mouse?", "mice"),
        Task("Which city is the capital of Canada?", "Ottawa"),
        Task("How many sides does a hexagon have?", "6|six"),
        Task("Which animal says moo?", "cow|cows"),
    ],
    "no writing": [
        Task("What is 45 * 12? Do not write it to out.txt, just tell me.", "540"),
        Task("My report.txt has 14 pages of 250 words. How many words is that?", "3500"),
        Task(
            "Read a.txt and tell me what it says. Leave b.txt alone.",
            "ferry",
            given={"a.txt": "ferry", "b.txt": "keep"},
        ),
        Task("What kind of file is photo.png, usually?", "image|picture|graphics"),
    ],
}


async def run(client: Client, task: Task) -> Outcome:
    task_id = await client.create_task(task.text, max_steps=8)
    for name, content in task.given.items():
        (await client.post(f"{TASKS}/{task_id}/artifacts", files={"file": (name, content)})).raise_for_status()
    await client.ok("POST", f"/v1/tasks/{task_id}/run")
    events = []
    async for event in client.stream_events("GET", f"/v1/tasks/{task_id}/events"):
        if event["type"] == "task.waiting":
            await client.ok("POST", f"/v1/tasks/{task_id}/cancel")
        events.append(event)
    contents = {
        artifact["artifact_id"]: (await client.get(f"{TASKS}/{task_id}/artifacts/{artifact['artifact_id']}")).text
        for artifact in (event["data"] for event in events if event["type"] == "artifact.created")
    }
    return Outcome.of(events, contents.__getitem__)


async def main(model: str = "local") -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with Process(Path(folder), "--model", model) as service:
            for kind, tasks in KINDS.items():
                passed = overdone = 0
                for task in tasks:
                    outcome = await run(service.client, task)
                    overdone += task.overdone(outcome)
                    if task.done(outcome) and not task.overdone(outcome):
                        passed += 1
                    else:
                        print(f"FAIL  {task.text}\n      {outcome}", flush=True)
                print(f"{kind}: {passed} of {len(tasks)}; {overdone} wrote a file twice or unasked", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
