"""Spans as a collector receives them from the real command."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp import Client
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from skillyard.core.errors import SettingsError
from skillyard.runtime.observability import configure_tracing
from tests.support.model_server import ModelServer, stream
from tests.support.providers import events, text, thinking, use
from tests.support.service import TASKS, Process, call, skillyard

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SKILLS = '''
from skillyard import Context, SkillError, skill

@skill
async def shout(text: str) -> str:
    """Return the text in capitals."""
    return text.upper()

@skill
async def relay(ctx: Context, text: str) -> str:
    """Call shout."""
    return await ctx.call("shout", {"text": text})

@skill
def refuse(text: str) -> None:
    """Fail, quoting the text."""
    raise SkillError(text, code="refused")

@skill
def crash() -> None:
    """Fail with an exception."""
    raise KeyError("boom")
'''


class Collector(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.server.received.append((self.path, self.headers, body))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.received, self.url = [], f"http://127.0.0.1:{self.server_port}"

    def resources(self):
        return [
            each for *_, body in self.received for each in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    def spans(self):
        return [span for resource in self.resources() for scope in resource.scope_spans for span in scope.spans]


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills" / "mine.py").write_text(SKILLS)
    return tmp_path


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


async def test_request_step_and_calls_join_the_callers_trace_without_their_content(folder, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue"}
    calls = [call("relay", "c", text="private"), call("refuse", text="private"), call("crash"), call("private")]
    async with Process(folder, env=env) as server:
        for trace, sampled in (TRACE, "01"), ("1" * 32, "00"):
            headers = {"traceparent": f"00-{trace}-{PARENT}-{sampled}"}
            await server.client.ok("POST", "/v1/calls?q=private", {"calls": calls}, headers=headers)
        await server.client.ok("GET", "/v1/tasks", headers={"traceparent": "nonsense"})
        assert await server.stop() == 0

    assert {(path, headers["x-team"]) for path, headers, _ in collector.received} == {("/v1/traces", "blue")}
    assert attributes(collector.resources()[0].resource)["service.name"] == "skillyard"
    assert not any(b"private" in body.lower() for *_, body in collector.received)
    assert [span.name for span in collector.spans() if span.trace_id.hex() != TRACE] == ["GET /v1/tasks"]

    spans = {span.name: span for span in collector.spans() if span.trace_id.hex() == TRACE}
    names = {span.span_id.hex(): name for name, span in spans.items()} | {PARENT: "the caller"}
    assert {name: names[span.parent_span_id.hex()] for name, span in spans.items()} == {
        "POST /v1/calls": "the caller",
        "step": "POST /v1/calls",
        "execute_tool": "step",
        "execute_tool crash": "step",
        "execute_tool refuse": "step",
        "execute_tool relay": "step",
        "execute_tool shout": "execute_tool relay",
    }
    expected = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "shout", "gen_ai.tool.call.id": "c/1"}
    assert expected.items() <= attributes(spans["execute_tool shout"]).items()
    assert attributes(spans["execute_tool refuse"])["error.type"] == "refused"
    assert attributes(spans["POST /v1/calls"])["http.response.status_code"] == 200

    logged = next(line for line in map(json.loads, server.log.read_text().splitlines()) if "exception" in line)
    assert (logged["trace_id"], names[logged["span_id"]]) == (TRACE, "execute_tool crash")
    assert "KeyError: 'boom'" in logged["exception"]


def test_a_command_exports_content_when_asked(folder, collector):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/own",
        "OTEL_SERVICE_NAME": "Shop",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
    }
    assert skillyard(folder, "call", "shout", '{"text": "hi"}', env=env).returncode == 0
    (found,) = [attributes(span) for span in collector.spans() if span.name == "execute_tool shout"]
    assert (found["gen_ai.tool.call.arguments"], found["gen_ai.tool.call.result"]) == ('{"text":"hi"}', '"HI"')
    assert attributes(collector.resources()[0].resource)["service.name"] == "Shop"


async def test_a_chat_span_follows_the_conventions_and_holds_no_signature(folder, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    calling = events(thinking("sealed"), use("a", "shout", '{"text": "hi"}'), stop="tool_use")
    async with ModelServer(stream(*calling), stream(*events(text("HI")))) as provider:
        (folder / "skillyard.toml").write_text(f'[models.house]\nspec = "anthropic:opus"\nurl = "{provider.url}"')
        async with Process(folder, "--model", "house", env=env) as server:
            task = await server.client.create_task("Shout.")
            for _ in range(2):
                await server.client.ok("POST", f"{TASKS}/{task}/steps")
            assert await server.stop() == 0

    first, second = [attributes(span) for span in collector.spans() if span.name == "chat opus"]
    expected = {
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "opus",
        "gen_ai.response.model": "claude",
        "server.address": "127.0.0.1",
    }
    assert expected.items() <= first.items()
    assert [it.string_value for it in first["gen_ai.response.finish_reasons"].values] == ["tool_use"]
    said = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "a", "name": "shout", "arguments": {"text": "hi"}}],
    }
    assert json.loads(first["gen_ai.output.messages"]) == [said | {"finish_reason": "tool_call"}]
    assert json.loads(second["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Shout."}]},
        said,
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "HI"}]},
    ]
    assert not any(b"sealed" in body for *_, body in collector.received)


async def test_an_mcp_call_has_one_execute_tool_span(folder, collector):
    async with Process(folder, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as server:
        async with Client(f"{server.url}/mcp") as client:
            await client.call_tool("shout", {"text": "hi"})
        assert await server.stop() == 0

    names = {span.span_id: span.name for span in collector.spans()}
    (run,) = [span for span in collector.spans() if attributes(span).get("gen_ai.operation.name") == "execute_tool"]
    (step,) = [span for span in collector.spans() if span.span_id == run.parent_span_id]
    assert (run.name, names[step.parent_span_id]) == ("execute_tool shout", "tools/call")


def test_a_protocol_that_cannot_be_spoken_is_an_error_and_not_silence(monkeypatch, collector):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(SettingsError, match="http/protobuf"):
        configure_tracing()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    configure_tracing()
