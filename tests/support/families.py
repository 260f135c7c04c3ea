"""Calls as each family's chat template writes them, apart from the declarations that read them."""

import json
from collections.abc import Callable
from typing import NamedTuple


class Template(NamedTuple):
    """`reserved` is what a string cannot hold, for want of escapes. `as_text` writes a value that has no type."""

    write: Callable
    reasoning: tuple[str, str] = ("<think>", "</think>")
    stop: str = ""
    reserved: tuple[str, ...] = ()
    as_text: Callable | None = None

    def read_back(self, calls):
        write = self.as_text or (lambda value: value)
        return [(name, {key: write(value) for key, value in arguments.items()}) for name, arguments in calls]


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _plain(value):
    return value if isinstance(value, str) else _json(value)


def _each(write, before="", after="", between=""):
    return lambda calls: before + between.join(write(*call) for call in calls) + after


def _members(write, arguments, between=""):
    return between.join(write(*member) for member in arguments.items())


def _wide(text):
    return text.replace("|", "\uff5c").replace("_", "▁")


def _deepseek(write):
    begin, end = _wide("<|tool_call_begin|>"), _wide("<|tool_call_end|>")
    section = _wide("<|tool_calls_begin|>"), _wide("<|tool_calls_end|>")
    return Template(_each(lambda *call: begin + write(*call) + end, *section), stop=_wide("<|end_of_sentence|>"))


def _invoke(section, prefix="", attribute=lambda value: ""):
    def parameter(key, value):
        return f'<{prefix}parameter name="{key}"{attribute(value)}>{_plain(value)}</{prefix}parameter>\n'

    def call(name, arguments):
        return f'<{prefix}invoke name="{name}">\n{_members(parameter, arguments)}</{prefix}invoke>\n'

    return _each(call, f"<{prefix}{section}>\n", f"</{prefix}{section}>")


def _glm(gap):
    def parameter(key, value):
        return f"<arg_key>{key}</arg_key>{gap}<arg_value>{_plain(value)}</arg_value>{gap}"

    write = _each(lambda name, it: f"<tool_call>{name}{gap}{_members(parameter, it)}</tool_call>", between=gap)
    return Template(write, stop="<|observation|>", reserved=("<arg_key>", "</arg_value></tool_call>"), as_text=_plain)


def _gemma(opener, quote, closer):
    def value(it):
        if isinstance(it, dict):
            return "{" + _members(lambda key, inner: f"{key}:{value(inner)}", it, ",") + "}"
        if isinstance(it, list):
            return f"[{','.join(map(value, it))}]"
        return f"{quote}{it}{quote}" if isinstance(it, str) else _json(it)

    return _each(lambda name, arguments: f"{opener}call:{name}{value(arguments)}{closer}")


def _seed(name, arguments):
    parameters = _members(lambda key, value: f"<parameter={key}>{value}</parameter>\n", arguments)
    return f"<seed:tool_call>\n<function={name}>\n{parameters}</function>\n</seed:tool_call>"


def _harmony(header):
    write = _each(lambda name, it: f"<|start|>assistant{header.format(name)}<|message|>{_json(it)}<|call|>")
    return Template(write, ("<|channel|>analysis<|message|>", "<|end|>"))


def _kimi(calls):
    written = (
        f"<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>{_json(arguments)}<|tool_call_end|>"
        for n, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{''.join(written)}<|tool_calls_section_end|>"


def _command(calls):
    entries = [{"tool_call_id": str(n), "tool_name": name, "parameters": it} for n, (name, it) in enumerate(calls)]
    return f"<|START_ACTION|>{json.dumps(entries, indent=1)}<|END_ACTION|>"


def _object(name, arguments, key="arguments"):
    return _json({"name": name, key: arguments})


_SEPARATOR, _DSML = _wide("<|tool_sep|>"), _wide("|DSML|")
_INVOKE = {"reserved": ("<parameter name=", "</parameter></invoke>"), "as_text": _plain}

TEMPLATES = {
    "deepseek-v3": _deepseek(lambda name, it: f"function{_SEPARATOR}{name}\n```json\n{_json(it)}\n```"),
    "deepseek-v3.1": _deepseek(lambda name, it: f"{name}{_SEPARATOR}{_json(it)}"),
    "deepseek-v3.2": Template(
        _invoke("function_calls", _DSML, lambda value: f' string="{_json(isinstance(value, str))}"'),
        reserved=(f"<{_DSML}parameter name=", f"</{_DSML}parameter></{_DSML}invoke>"),
    ),
    "kimi-k2": Template(_kimi, stop="<|im_end|>"),
    "glm-4.5": _glm("\n"),
    "glm-4.7": _glm(""),
    "harmony": _harmony("<|channel|>commentary to=functions.{} <|constrain|>json"),
    "harmony, recipient first": _harmony(" to=functions.{}<|channel|>commentary json"),
    "minimax-m2": Template(_invoke("minimax:tool_call"), stop="[e~[", **_INVOKE),
    "invoke": Template(_invoke("function_calls"), ("<thinking>", "</thinking>"), **_INVOKE),
    "gemma-4": Template(
        _gemma("<|tool_call>", '<|"|>', "<tool_call|>"),
        ("<|channel>thought\n", "<channel|>"),
        "<|tool_response>",
        ('<|"|>',),
    ),
    "functiongemma": Template(
        _gemma("<start_function_call>", "<escape>", "<end_function_call>"),
        stop="<start_function_response>",
        reserved=("<escape>",),
    ),
    "phi-4-mini": Template(_each(_object, "functools[", "]", ", "), stop="<|end|>"),
    "phi-4-mini, tagged": Template(_each(_object, "<|tool_call|>[", "]<|/tool_call|>", ", "), stop="<|end|>"),
    "command": Template(_command, ("<|START_THINKING|>", "<|END_THINKING|>"), "<|END_OF_TURN_TOKEN|>"),
    "internlm": Template(
        _each(lambda *call: f"<|action_start|><|plugin|>\n{_object(*call, 'parameters')}<|action_end|>"),
        stop="<|im_end|>",
    ),
    "seed-oss": Template(
        _each(_seed, between="\n"),
        ("<seed:think>", "</seed:think>"),
        "<seed:eos>",
        ("<parameter=", "</parameter></function>"),
        str,
    ),
    "react": Template(
        _each(lambda name, it: f"Action: {name}\nAction Input: {_json(it)}", between="\n"), stop="\nObservation:"
    ),
}
