"""Turns a page's blocks into one shell script, runs it, and checks what the page says that it prints."""

import asyncio
import os
import re
import shlex
import signal
from contextlib import suppress
from pathlib import Path

from tests.docs.outside import GITHUB_TOKEN
from tests.docs.pages import Block
from tests.support.data import ROOT
from tests.support.ports import reserve_port
from tests.support.postgres import shared_server

PRELUDE = (Path(__file__).parent / "prelude.sh").read_text()
STATED = re.compile(r"\s+# → (.*)")
ERROR_CODE = re.compile(r'"code": ?"(\w+)", ?"message"')
DATABASE = "postgresql://skillyard@localhost/skillyard"


class Site:
    """A reader's folder and shell, in which port 8000 is a free port and every other address is `outside`."""

    def __init__(self, folder, programs, outside):
        self.folder, self.outside, self.port = folder, outside, reserve_port()
        self.stated = []
        self.environment = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "CLONE": str(ROOT),
            "SKILLYARD_PORT": str(self.port),
            "SKILLYARD_EGRESS_ALLOW_NETWORKS": "127.0.0.1",
            "YARD_URL": f"http://127.0.0.1:{self.port}",
            "HF_HUB_OFFLINE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "GITHUB_TOKEN": GITHUB_TOKEN,
            "MODEL": "stand-in",
            "OPENAI_BASE_URL": f"{outside}/v1",
            "OPENAI_API_KEY": "stand-in",
            "ANTHROPIC_BASE_URL": outside,
            "ANTHROPIC_API_KEY": "stand-in",
        }

    async def run(self, blocks):
        script = PRELUDE + "".join(f"{self._commands(block)}\n{self._mark('')}\n" for block in blocks)
        (self.folder / ".page.sh").write_text(script)
        with (self.folder / ".page.log").open("w+") as log:
            shell = await asyncio.create_subprocess_exec(
                *("bash", ".page.sh"),
                cwd=self.folder,
                env=self.environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                start_new_session=True,
            )
            try:
                await asyncio.wait_for(shell.wait(), 100)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGTERM)
        output = (self.folder / ".page.log").read_text()
        *parts, rest = output.split("\0")
        assert (shell.returncode, len(parts)) == (0, len(self.stated)), rest
        for stated, printed in zip(self.stated, parts, strict=True):
            pattern = ".*".join(re.escape("".join(piece.split())) for piece in stated.split("…"))
            assert re.search(pattern, "".join(printed.split())), f"The page says {stated!r}, but got:\n{printed}"
            assert all(code in stated for code in ERROR_CODE.findall(printed)), f"An unstated error:\n{printed}"

    def _commands(self, block):
        block = Block(block.language, self._localised(block.text))
        if block.file:
            return self._saved(block)
        if block.language == "python":
            return f"{_write('snippet.py', block.text)}\npython snippet.py"
        if block.language == "toml":
            secrets = "".join(f"{name}=stand-in " for name in re.findall(r"\$\{(\w+)\}", block.text))
            return f"{_write('snippet.toml', block.text)}\n{secrets}skillyard keys list --config snippet.toml"
        if block.language == "promql":
            names = re.findall(r"skillyard_\w+", block.text)
            call = """serving; curl localhost:$SKILLYARD_PORT/v1/calls -d '{"calls": [{"name": "current_time"}]}'"""
            return "\n".join([call, *(f"curl localhost:$SKILLYARD_PORT/metrics | grep '^{name}'" for name in names)])
        assert block.language == "sh", f"Nothing runs this block. List it in NOT_RUN:\n{block.text}"
        needs_server = re.search(rf"curl .*\$|:{self.port}|python with_", block.text) and "serve" not in block.text
        # A command that the page shows failing must fail.
        text = re.sub(r"(.*\S)(?=\s+# → failed)", r"if \1; then echo It did not fail; exit 1; fi", block.text)
        return "serving\n" * bool(needs_server) + STATED.sub(lambda found: f"\n{self._mark(found[1])}", text)

    def _saved(self, block):
        path = Path(block.file)
        is_skill = path.parent.name.endswith("skills")
        check = f"skillyard check --skills {path.parent}" if is_skill else ""
        return f"stop\nmkdir -p {path.parent}\n{_write(path, block.text)}\n{check}"

    def _mark(self, stated):
        self.stated.append(stated)
        return r"printf '\0'"

    def _localised(self, text):
        text = re.sub(r"https?://(?!(localhost|127\.0\.0\.1):8000\b)[\w.:-]+", self.outside, text)
        text = re.sub(r"[\w.]*example\.com", "127.0.0.1", text)
        text = re.sub(r"(:|--port )8000\b", rf"\g<1>{self.port}", text)
        # The embedded model is a large download, and has tests of its own.
        text = text.replace("--model local", f"--model openai:stand-in --model-url {self.outside}/v1")
        if DATABASE in text:
            text = "stop\n" + text.replace(DATABASE, shared_server().new_database())
        return text


def _write(path, text):
    return f"printf %s {shlex.quote(text)} > {path}"
