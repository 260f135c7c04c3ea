"""The embedded model: llama.cpp in a child process, spoken to as any OpenAI-compatible server is."""

import asyncio
import contextlib
import logging
import secrets
import sys
from pathlib import Path

import msgspec

from skillyard.core.errors import ModelError, SettingsError
from skillyard.core.models import Completion, Model, ModelInfo, Prompt, TextListener
from skillyard.models.local import granite, host, require_extra
from skillyard.models.profiles import LOCAL
from skillyard.models.settings import ModelSettings
from skillyard.models.text_mode import complete_in_text

logger = logging.getLogger(__name__)


class LocalModel:
    provider = "local"

    def __init__(self, name: str, settings: ModelSettings) -> None:
        if settings.url:
            raise SettingsError(f"{settings.spec} takes no url. For a server that is already running use openai:MODEL.")
        self._repository, self._file = _locate(settings.spec.partition(":")[2])
        require_extra("The embedded model", "xllamacpp", "gguf", "huggingface_hub")
        self._profile = LOCAL.with_settings(settings)
        self.name = name
        self.prompt_window = self._profile.window - self._profile.reply_tokens
        self.max_tools = self._profile.max_tools
        self.info = ModelInfo(Path(self._file).name or granite.REPOSITORY, self._profile.image_bytes)
        self._settings = settings
        self._closed = False
        self._start()

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        if self._child and self._child.returncode is not None:
            await asyncio.wait([self._hosting])
        if self._closed:
            raise ModelError("The embedded model has been closed.", retryable=True)
        if self._ready.done() and (self._hosting.done() or isinstance(self._ready.result(), ModelError)):
            self._start()
        served = await asyncio.shield(self._ready)
        if isinstance(served, ModelError):
            raise ModelError(served.message, retryable=served.retryable, details=served.details)
        if self._file or not prompt.tools:
            return await served.complete(prompt, on_text)
        return await complete_in_text(served, prompt, on_text, prompt)

    async def aclose(self) -> None:
        self._closed = True
        self._hosting.cancel()
        await asyncio.wait([self._hosting])
        if not self._ready.done():
            self._ready.set_result(ModelError("The embedded model was closed while it loaded.", retryable=True))

    def _start(self) -> None:
        self._child: asyncio.subprocess.Process | None = None
        self._ready: asyncio.Future[Model | ModelError] = asyncio.get_running_loop().create_future()
        self._hosting = asyncio.create_task(self._host(self._ready))

    async def _host(self, ready: "asyncio.Future[Model | ModelError]") -> None:
        """Owns one child process from its start to its end."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                pipe = asyncio.subprocess.PIPE
                # A session of its own keeps Ctrl-C from ending it while the service still finishes its steps.
                child = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", host.__name__, stdin=pipe, stdout=pipe, start_new_session=True
                )
                self._child = child
                stack.push_async_callback(_end, child)
                served = await self._connect(child)
                stack.push_async_callback(served.aclose)
                ready.set_result(served)
                logger.error("The embedded model stopped (exit code %s). Its next use starts it.", await child.wait())
        except Exception as error:
            failure = error if isinstance(error, ModelError) else _not_loaded(repr(error))
            logger.error("%s", failure.message)
            if not ready.done():
                ready.set_result(failure)

    async def _connect(self, child: asyncio.subprocess.Process) -> Model:
        assert child.stdin and child.stdout
        order = host.Order(self._repository, self._file, self._profile.window, secrets.token_urlsafe())
        child.stdin.write(msgspec.json.encode(order) + b"\n")
        line = await child.stdout.readline()
        if not line:
            raise _not_loaded(f"its process ended with exit code {await child.wait()}.")
        report = msgspec.json.decode(line, type=host.Report)
        if report.error:
            raise ModelError(report.error.message, retryable=report.error.retryable, details=report.error.details)

        from skillyard.models.local.granite_chat import GraniteChat
        from skillyard.models.openai import ChatModel

        client = ChatModel if self._file else GraniteChat
        return client(self.name, self._settings, LOCAL, report.url, order.key)


def _not_loaded(cause: str) -> ModelError:
    return ModelError(f"The embedded model could not be loaded: {cause}", retryable=True, details={"reason": "load"})


async def _end(child: asyncio.subprocess.Process) -> None:
    if child.stdin:
        child.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        child.kill()
    await child.wait()


def _locate(source: str) -> tuple[str, str]:
    """The repository, if any, and the file that follow `local:`."""
    if not source:
        return "", ""
    if not source.lower().endswith(".gguf"):
        raise SettingsError(f"local:{source} must name a GGUF file: local:PATH.gguf or local:OWNER/REPO/FILE.gguf.")
    path = Path(source).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise SettingsError(f"{path} is not a GGUF file. Download it again.")
        return "", str(path.absolute())
    parts = source.split("/", 2)
    if len(parts) < 3 or not parts[0][:1].isalnum() or ":" in parts[0] or path.parent.is_dir():
        raise SettingsError(f"There is no file {path}. For one on Hugging Face write local:OWNER/REPO/FILE.gguf.")
    return f"{parts[0]}/{parts[1]}", parts[2]
