"""A task's events, as they are shown in the terminal."""

import json
from typing import TextIO

import click
import msgspec

from skillyard.cli.common import print_json, printable
from skillyard.core.events import EVENT_DATA, CallFinished, CallProgress, CallStarted, Event, LogLine, ReplyDelta
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import Json, shorten

LINE_CHARACTERS = 200


def print_event(event: Event[msgspec.Raw], out: TextIO) -> None:
    print_json(event, out, indent=-1)


class LiveView:
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._turns = 0
        self._open_reply: str | None = None

    def __call__(self, event: Event[msgspec.Raw]) -> None:
        data: object = msgspec.json.decode(event.data, type=EVENT_DATA[event.type])
        match data:
            case ReplyDelta():
                if data.replace or data.reply_id != self._open_reply:
                    self._end_reply()
                self._open_reply = data.reply_id
                click.echo(printable(data.text), self._out, nl=False)
            case Step(status="running", name="model"):
                self._turns += 1
                self._line(f"Turn {self._turns}", dim=True)
            case Step(status="completed") if data.additional_output.error:
                self._line(f"{data.additional_output.error.code}: {data.additional_output.error.message}", fg="red")
            case CallStarted():
                self._line(f"{_indent(data.id)}→ {data.name} {_brief(data.arguments)}", fg="cyan")
            case CallFinished(status="succeeded"):
                self._line(f"{_indent(data.id)}✓ {data.name} {_brief(data.result)}", fg="green")
            case CallFinished() if data.error:
                self._line(f"{_indent(data.id)}✗ {data.name} {data.status}: {data.error.message}", fg="red")
            case CallProgress() | LogLine() if data.message:
                self._line(f"    {data.message}", dim=True)
            case Artifact():
                self._line(f"  + {data.path} ({data.size} bytes)", fg="blue")
            case _:
                self._end_reply()

    def _line(self, text: str, fg: str | None = None, dim: bool = False) -> None:
        self._end_reply()
        click.secho(printable(text), self._out, fg=fg, dim=dim)

    def _end_reply(self) -> None:
        if self._open_reply is not None:
            click.echo(file=self._out)
            self._open_reply = None


def _indent(call_id: str) -> str:
    return "  " * (call_id.count("/") + 1)


def _brief(value: Json) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), LINE_CHARACTERS)
