"""The bundled skill `run_python`."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject
from skillyard.sources.sandbox.sandbox import RUN_RESULT, Sandbox, Script

if TYPE_CHECKING:
    from skillyard.context import Context


def run_python_skill(sandbox: Sandbox) -> Skill:
    async def run(arguments: JsonObject, ctx: "Context") -> JsonObject:
        with tempfile.TemporaryDirectory(prefix="skillyard-") as folder:
            # The name cannot be imported, so it never shadows one of the task's modules.
            Path(folder, "run-python.py").write_bytes(arguments["code"].encode("utf-8", "backslashreplace"))
            # As with `python -c`, the program can import the modules in its working directory.
            script = Script(
                [sys.executable], Path(folder), "run-python.py", sandbox.settings.packages, imports_from="."
            )
            return await sandbox.run(script, [], ctx)

    return Skill(
        name="run_python",
        description=(
            "Run a Python program, with no network, and return what it prints. "
            "The task's files are in its working directory, and files that it writes there are kept."
        ),
        parameters={
            "type": "object",
            "properties": {
                "code": {"type": "string", "minLength": 1, "description": "The program. Use print() to show a value."}
            },
            "required": ["code"],
            "additionalProperties": False,
        },
        returns=RUN_RESULT,
        run=run,
        timeout=sandbox.call_timeout,
        sequential=True,
        examples=[{"arguments": {"code": ""}, "error": "invalid_arguments"}],
        source="bundled",
    )
