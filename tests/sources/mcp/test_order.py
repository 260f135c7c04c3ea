"""The order of a batch's calls to one server, and the policies that govern them."""

from skillyard.sources.mcp import connection
from tests.support.service import call, outcomes


async def test_calls_keep_their_order_unless_both_only_read(by_hand, noted):
    client = await by_hand("modern")
    await client.calls(
        call("t.write", tag="a", seconds=0.1),
        call("t.write", tag="b", seconds=0.05),
        call("t.look", tag="c", meet="d"),
        call("t.look", tag="d", meet="c", seconds=0.1),
        call("t.write", tag="e"),
    )
    notes = noted()
    assert notes[:4] + notes[8:] == ["begin a", "end a", "begin b", "end b", "begin e", "end e"]
    assert sorted(notes[4:6]) == ["begin c", "begin d"]


async def test_a_policy_lets_writes_overlap(by_hand, noted):
    client = await by_hand("modern", policy={"t.*": {"sequential": False}})
    await client.calls(call("t.write", tag="a", meet="b"), call("t.write", tag="b", meet="a"))
    assert sorted(noted()[:2]) == ["begin a", "begin b"]


async def test_a_policy_gives_a_call_more_time_than_any_other_limit(by_hand, monkeypatch):
    client = await by_hand("modern", policy={"t.write": {"timeout": 300}}, limits={"call_seconds": 0.3})
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.3)
    step = await client.calls(call("t.write", tag="a", seconds=1), call("t.look", tag="b", seconds=30))
    assert outcomes(step) == ["a", ("failed", "timeout")]
