import inspect
import typing
from dataclasses import dataclass
from typing import Literal

import pytest

from skillyard import Provider, skill


@dataclass
class Node:
    size: int | None
    children: "list[Node]"


@skill
def walk(tree: Node, order: Literal["pre", "post"] = "pre") -> dict[str, int]:
    """Visit each node.

    Args:
        order: When a parent comes.
    """


def defined(stub):
    names = vars(typing).copy()
    exec(f"from __future__ import annotations\n{stub}", names)
    return names


async def test_the_listing_gives_a_typed_signature(serve):
    (listed,) = (await (await serve(walk)).ok("GET", "/v1/skills?format=python"))["skills"]
    assert listed["stub"] == (
        "class Node(TypedDict):\n    size: int | None\n    children: list[Node]\n\n"
        "async def walk(*, tree: Node, order: Literal['pre', 'post'] = 'pre') -> dict[str, int]:\n"
        '    """Visit each node.\n\n    order: When a parent comes.\n    """\n'
    )


@pytest.mark.parametrize(
    ("name", "key"),
    [("shop.refund", "id"), ("import", "id"), ("sum", "id"), ("1-a", "id"), ("get", "from"), ("get", "a-b")],
)
def test_what_python_cannot_name_is_reached_by_call(name, key):
    schema = {"type": "object", "properties": {key: {"type": "string"}}}
    (listed,) = Provider([skill(print, name=name, parameters=schema)]).schemas("python")
    hints = typing.get_type_hints(defined(listed["stub"])["call"])
    assert (hints["name"], list(hints["arguments"].__annotations__)) == (Literal[name], [key])


@pytest.mark.parametrize("text", ['Say "hi"', '"""; x = 1; """', '""""', "C:\\new\\", "a\nb"])
def test_a_description_stays_text(text):
    (listed,) = Provider([skill(lambda: 1, name="say", description=text)]).schemas("python")
    assert inspect.getdoc(defined(listed["stub"])["say"]) == text
