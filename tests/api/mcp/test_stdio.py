import shutil
import sys
from contextlib import AsyncExitStack

from mcp import StdioServerParameters, types

from tests.support import mcp_skills
from tests.support.mcp_client import CURRENT, Person, connect, listed, text
from tests.support.service import until


async def test_the_command_serves_a_client_whatever_the_skills_print(tmp_path, revision, ledger):
    (skills := tmp_path / "skills").mkdir()
    shutil.copy(mcp_skills.__file__, skills)
    (skills / "loud.py").write_text("import os\nos.write(1, b'{ on import')\n")
    process = StdioServerParameters(command=sys.executable, args=["-m", "skillyard", "mcp", "--reload"], cwd=tmp_path)
    messages = []

    async def note(message):
        messages.append(message)

    options = {"elicitation_callback": Person("accept"), "message_handler": note}
    async with connect(process, revision, **options) as client, AsyncExitStack() as stack:
        assert {"add", "calculate"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert text(await client.call_tool("noisy")) == "quiet"
        assert text(await client.call_tool("pay", {"ledger": str(ledger)})) == "5"
        if revision == CURRENT:
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        (skills / "new.py").write_text("from skillyard import skill\nnew = skill(name='new')(lambda: 'fresh')\n")
        await until(lambda: any(isinstance(message, types.ToolListChangedNotification) for message in messages))
        assert text(await client.call_tool("new")) == "fresh"
    assert not [message for message in messages if isinstance(message, Exception)]
    assert ledger.read_text() == "paid 5\n"


async def test_the_command_takes_a_conversation_and_sees_a_long_sleep_through(tmp_path, revision):
    (tmp_path / "skills").mkdir()
    shutil.copy(mcp_skills.__file__, tmp_path / "skills")
    (tmp_path / "skillyard.toml").write_text("[limits]\nhold_seconds = 0.05\n")
    arguments = ["-m", "skillyard", "mcp", "--conversation", "tea"]
    async with connect(StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path), revision) as client:
        assert "remember" in await listed(client)
        await client.call_tool("remember", {"fact": "Ada likes tea."})
        assert "Ada likes tea." in text(await client.call_tool("recall", {"query": "tea"}))
        assert text(await client.call_tool("nap", {"seconds": 0.3})) == "rested"
