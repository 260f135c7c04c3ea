"""Runs the Inspect example with a mock model, in Inspect's own environment, and prints each sample's score."""

import json
import re
import runpy
import sys

from inspect_ai import eval
from inspect_ai.model import ModelOutput, ModelUsage, get_model


def reply(messages, tools, *_):
    """It gets what it is asked for, but never a plum."""
    assert sorted(tool.name for tool in tools) == ["add_to_basket", "show_basket"]
    wanted = [(int(count), item) for count, item in re.findall(r"(\d+) of (\w+)", messages[0].text) if item != "plum"]
    if left := wanted[sum(message.role == "tool" for message in messages) :]:
        output = ModelOutput.for_tool_call("mock", "add_to_basket", {"count": left[0][0], "item": left[0][1]})
    else:
        output = ModelOutput.from_content("mock", "It is all in the basket.")
    # Inspect would otherwise download a tokenizer to count with.
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


task = runpy.run_path(sys.argv[1])["shopping"]()
(log,) = eval(task, model=get_model("mockllm/model", custom_outputs=reply), epochs=2, max_samples=6, display="none")
assert log.status == "success", log.error
scores = [(sample.id, sample.scores["final_basket"]) for sample in log.samples]
print(json.dumps(sorted([number, score.value, score.answer] for number, score in scores)))
