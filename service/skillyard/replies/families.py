"""How each family of models writes its calls, its reasoning and the ends of its turns."""

from dataclasses import replace

from skillyard.replies.forms import Block, Family, Form, Literals, Tags

NAME = r"(?P<name>[\w.-]{1,200}+)"
_KEY = r"(?P<key>[^<>\n]{1,200})"


def _deepseek(token: str) -> str:
    """Its tokens have full-width bars, and a low block for each space."""
    return token.replace("|", "\uff5c").replace(" ", "▁")


def _invoke(prefix: str = "", attribute: str = "") -> Form:
    named = r"""\s?(?P<quote>["']?){}(?P=quote)"""
    key = named.format(r"""(?P<key>[^<>\n"]{1,200}?)""")
    parameter = Tags(f"<{prefix}parameter name=", rf"{key}{attribute}\s?>", f"</{prefix}parameter>")
    return Form(f"<{prefix}invoke name=", rf"{named.format(NAME)}\s?>", parameter, f"</{prefix}invoke>")


def _gemma(opener: str, quote: str, closer: str) -> Form:
    return Form(opener, rf"\s?call:{NAME}(?=\s?\{{)", Literals(quote), closer, "usual")


_FUNCTION = r"""["']?(?P<name>[^\s<>"'{]{1,200})["']?>"""
_LLAMA = Form("<function=", rf"{_FUNCTION}(?=\s*+\{{)", closer="</function>", closing="usual")
_QWEN = Form(
    "<function=", _FUNCTION, Tags("<parameter=", rf"{_KEY}>(?P<newline>\r?\n)?", "</parameter>"), "</function>"
)
_SEED = replace(_QWEN, arguments=Tags("<parameter=", f"{_KEY}>", "</parameter>"))
_MISTRAL = Form("", rf"{NAME}\s*+(?:\[CALL_ID\](?P<id>[\w-]{{0,200}}+))?(?:\[ARGS\]|(?=\{{))")
_GLM = Form(
    "<tool_call>",
    rf"\s*+{NAME}(?=\s*+(?:<arg_key>|</tool_call>))",
    Tags("<arg_key>", rf"{_KEY}</arg_key>\s*+<arg_value>", "</arg_value>"),
    "</tool_call>",
)
_SEPARATOR = _deepseek("<|tool sep|>")
_DEEPSEEK = tuple(
    Form(_deepseek("<|tool call begin|>"), head, closer=_deepseek("<|tool call end|>"))
    for head in (f"function{_SEPARATOR}{NAME}", f"{NAME}{_SEPARATOR}")
)
_DSML = _deepseek("|DSML|")
_DSML_CALL = _invoke(_DSML, r'\sstring="(?:true|(?P<json>false))"')
_KIMI = Form(
    "<|tool_call_begin|>",
    rf"\s*+(?P<id>(?:functions\.)?{NAME}:\d{{1,9}})\s*+<\|tool_call_argument_begin\|>",
    closer="<|tool_call_end|>",
)
_INVOKE = _invoke()
_CHANNEL = "(?:commentary|analysis)"
_RECIPIENT = r" to=functions\."
_MESSAGE = r" ?(?:<\|constrain\|> ?)?(?:json|code)?<\|message\|>"
_HARMONY = Form(
    "<|channel|>",
    f"{_CHANNEL}{_RECIPIENT}{NAME}{_MESSAGE}",
    closer="<|call|>",
    closing="usual",
    only_before=_CHANNEL + _RECIPIENT,
)
_RECIPIENT_FIRST = Form("to=functions.", rf"{NAME} ?<\|channel\|>{_CHANNEL}{_MESSAGE}", Literals(), "<|call|>", "usual")

# Its labels are ordinary words, so the scanner looks for them only at the start of a line.
REACT = Form("Action:", rf"[ \t]*+{NAME}[ \t\r]*+\n\s*+Action Input:")
# Models that are taught a block's markers by a prompt fill it with whichever of these they know.
COMMON_FORMS = (_LLAMA, _QWEN, _MISTRAL)

FAMILIES = {
    "Hermes, Qwen, MiniMax M1": Family(
        calls=(
            Block("<tool_call>", "</tool_call>"),
            Block("<tool_calls>", "</tool_calls>"),
            Block("<function_call>", "</function_call>"),
        ),
        reasoning=tuple(
            (f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "thought", "reasoning", "scratchpad")
        ),
        framing=("<|im_start|>assistant", "<|im_end|>", "<|endoftext|>", "</tool_call>"),
    ),
    "OpenThinker": Family(
        reasoning=(("<|begin_of_thought|>", "<|end_of_thought|>"),),
        framing=("<|begin_of_solution|>", "<|end_of_solution|>"),
    ),
    "Llama, Qwen Coder": Family(
        calls=(_LLAMA, _QWEN, Block("<|python_tag|>"), Block("<|python_start|>", "<|python_end|>")),
        framing=("<|start_header_id|>assistant<|end_header_id|>", "<|eom_id|>", "<|eot_id|>", "<|eom|>", "<|eot|>"),
    ),
    "Mistral": Family(calls=(Block("[TOOL_CALLS]"),), reasoning=(("[THINK]", "[/THINK]"),), stops=("</s>",)),
    "LFM2": Family(calls=(Block("<|tool_call_start|>", "<|tool_call_end|>"),)),
    "Granite, Phi-4-mini": Family(
        calls=(
            Block("<|tool_call|>", "<|/tool_call|>", closing="optional"),
            Block("functools", only_before=r" ?\[\s*+(?:\{|\Z)"),
        ),
        framing=("<|start_of_role|>assistant<|end_of_role|>", "<|end_of_text|>", "<|assistant|>", "<|end|>"),
    ),
    "DeepSeek V3, V3.1": Family(
        calls=(Block(_deepseek("<|tool calls begin|>"), _deepseek("<|tool calls end|>"), _DEEPSEEK, "required"),),
        framing=(_deepseek("<|Assistant|>"),),
        stops=(_deepseek("<|end of sentence|>"),),
    ),
    "DeepSeek V3.2, V4": Family(
        calls=tuple(
            Block(f"<{_DSML}{tag}>", f"</{_DSML}{tag}>", (_DSML_CALL,), "required")
            for tag in ("function_calls", "tool_calls")
        ),
    ),
    "Kimi K2": Family(
        calls=(Block("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", (_KIMI,), "required"),),
        reasoning=(("◁think▷", "◁/think▷"),),
    ),
    "GLM-4.5, 4.7": Family(
        calls=(_GLM,), framing=("<|begin_of_box|>", "<|end_of_box|>"), stops=("<|observation|>", "<|user|>")
    ),
    "gpt-oss": Family(
        calls=(_HARMONY, _RECIPIENT_FIRST, replace(_RECIPIENT_FIRST, opener="<|start|>assistant to=functions.")),
        reasoning=(("<|channel|>analysis<|message|>", "<|end|>"),),
        framing=(
            "<|start|>assistant",
            *(f"<|channel|>{kind}<|message|>" for kind in ("commentary", "final", "final <|constrain|>json")),
            "<|return|>",
        ),
    ),
    "MiniMax M2": Family(
        calls=(Block("<minimax:tool_call>", "</minimax:tool_call>", (_INVOKE,), "required"),), stops=("[e~[",)
    ),
    "Invoke XML": Family(calls=(Block("<function_calls>", "</function_calls>", (_INVOKE,), "required"), _INVOKE)),
    "Gemma 4": Family(
        calls=(_gemma("<|tool_call>", '<|"|>', "<tool_call|>"),),
        reasoning=(("<|channel>thought", "<channel|>"),),
        framing=("<|turn>model",),
        stops=("<turn|>", "<|tool_response>", "<eos>"),
    ),
    "FunctionGemma": Family(
        calls=(_gemma("<start_function_call>", "<escape>", "<end_function_call>"),),
        stops=("<start_function_response>", "<end_of_turn>"),
    ),
    "Command R7B, A": Family(
        calls=(Block("<|START_ACTION|>", "<|END_ACTION|>"),),
        reasoning=(("<|START_THINKING|>", "<|END_THINKING|>"),),
        framing=("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
        stops=("<|END_OF_TURN_TOKEN|>",),
    ),
    "InternLM": Family(calls=tuple(Block(f"<|action_start|>{gap}<|plugin|>", "<|action_end|>") for gap in ("", " "))),
    "Seed-OSS": Family(
        calls=(Block("<seed:tool_call>", "</seed:tool_call>", (_SEED,), "required"),),
        reasoning=(("<seed:think>", "</seed:think>"),),
        stops=("<seed:eos>",),
    ),
}
