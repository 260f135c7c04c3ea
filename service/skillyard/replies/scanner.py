"""One pass over a model's text that drops its reasoning and splits the rest into prose, data and calls."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

from skillyard.replies.cursor import Cursor, holds
from skillyard.replies.families import NAME, REACT
from skillyard.replies.faults import CutOff, TooIntricate, Unreadable, excerpt
from skillyard.replies.fences import open_fence, skip_fence, skip_span, starts_line
from skillyard.replies.markup import read_form, read_marked
from skillyard.replies.parts import Part
from skillyard.replies.pythonic import CALL_START
from skillyard.replies.shapes import Shapes, resembles_call
from skillyard.replies.tokens import BLOCKS, MARKER, REASONING, REASONING_END, next_token, unfinished_tokens
from skillyard.replies.unmarked import read_unmarked

_AFTER_MENTION = re.compile(r"[^\w{\[<`]|\w{1,80}+[,.]?\s{1,80}+\w")
_BRACKET = re.compile(r"[{\[]")
_CALL_LANGUAGE = re.compile(r"|xml|json\w*|tool\w*|function\w*")
_ACTION_NAME = re.compile(rf"[ \t]*+{NAME}[ \t]*+(?:[\r\n(\[{{]|\Z)")
_ACTION_JSON = re.compile(r"""(?:```(?:json)?\s*+)?(?:\[\s*+)?\{\s*+["']""")
_LAST_CALL = re.compile(r"(?:</([\w.-]++)>|<([\w.-]++)[^<>]*/>|^([\w.-]++)\(.*\))\Z", re.MULTILINE)
_INPUT = re.compile(r"[*_]{0,2}\s*+\{")


@dataclass
class _State:
    """What the text so far means for the next part. Reasoning leaves it as it was."""

    # Whether no prose has come since the start, the reasoning or the last call.
    leading: bool = True
    has_calls: bool = False
    # Brackets left open by something unreadable: a call found there may be a piece of it.
    open_brackets: int = 0
    open_data: bool = False
    # Whether the text began with call markup that is unreadable, and so is no reasoning.
    began_badly: bool = False
    # For ReAct: the index of the part that began the open "Thought:", and whether an "Action:" has been read.
    thought: int | None = None
    acted: bool = False


class Scanner:
    def __init__(self, text: str, is_skill: Callable[[str], bool]) -> None:
        self.text = text
        self.cursor = Cursor(text)
        self.is_skill = is_skill
        self.parts: list[Part] = []
        self.state = _State()
        self.reasoning_seen = False

    def scan(self) -> list[Part]:
        try:
            while token := self._next_token():
                if token.lastgroup == "reasoning":
                    self._reasoning(token)
                elif token.lastgroup == "reasoning_end":
                    self._unopened_reasoning(token)
                else:
                    self._read(token)
        except TooIntricate as fault:
            return [Part("fault", fault=fault)]
        cuts = [Part("fault" if len(cut) > 4 else "doubt", fault=CutOff()) for cut in unfinished_tokens(self.text)]
        return self.parts + cuts + self._unknown_last_call()

    def _unknown_last_call(self) -> list[Part]:
        """An answer does not end with a tag that is named for a skill, or with a line that calls one."""
        ending = "" if self.state.has_calls else self.text[-1000:].rstrip()
        call = _LAST_CALL.search(ending)
        if call and self.is_skill(name := call[1] or call[2] or call[3]):
            return [Part("fault", fault=Unreadable(f"the call of {excerpt(name)} is in a form that cannot be read"))]
        return []

    def _next_token(self) -> re.Match[str] | None:
        cursor = self.cursor
        cursor.step()
        token = next_token(self.text, cursor.position)
        if prose := self.text[cursor.position : token.start() if token else None]:
            self._add(Part("prose", prose))
        cursor.position = token.end() if token else len(self.text)
        return token

    def _add(self, part: Part) -> None:
        if part.calls:
            self.state.leading = self.state.has_calls = True
            if self.state.open_brackets and (self.state.open_data or not (part.marked or part.fenced)):
                part = Part("fault", fault=Unreadable("a call stands inside brackets that are not valid JSON"))
        elif part.text.strip(" \t\r\n,;"):
            self.state.leading = False
        self.parts.append(part)

    def _read(self, token: re.Match[str]) -> Unreadable | None:
        try:
            self._take(token)
        except TooIntricate:
            raise
        except Unreadable as fault:
            if self.state.leading and token.lastgroup in ("marker", "control", "unknown"):
                self.state.began_badly = True
            self.cursor.position = max(self.cursor.position, token.end())
            self._add(Part("fault", fault=fault.with_traceback(None)))
            return fault
        return None

    def _take(self, token: re.Match[str]) -> None:
        kind, state = token.lastgroup, self.state
        if kind in ("marker", "unknown") and self._is_mention(token):
            self._add(Part("prose", token[0]))
        elif kind in ("marker", "open"):
            self.cursor.position = token.start()
            self._add(self._bracket_or_marker())
        elif kind in ("control", "unknown"):
            raise Unreadable(f"the markup {excerpt(token[0])} is not part of a call that can be read")
        elif kind == "code":
            self._code(token)
        elif kind == "label":
            self._label(token)
        elif kind == "stray":
            fault = Unreadable(f"{token[0].split()[0]} stands outside any readable call")
            self._add(Part("fault" if state.open_brackets else "doubt", token[0], fault=fault))
        elif kind != "silent":
            if kind == "close" and state.open_brackets:
                state.open_brackets -= 1
                state.open_data = state.open_data and state.open_brackets > 0
            self._add(Part("prose", token[0]))

    def _is_mention(self, token: re.Match[str]) -> bool:
        """As in "wrap calls in <tool_call> tags"."""
        is_whole_tag = token[0] in BLOCKS or (token.lastgroup == "unknown" and token[0].endswith(">"))
        return is_whole_tag and not starts_line(self.text, token.start()) and bool(self.cursor.sees(_AFTER_MENTION))

    def _label(self, token: re.Match[str]) -> None:
        """ReAct's labels are ordinary words wherever they do not make up its form."""
        cursor, state, label = self.cursor, self.state, token[0]
        on_new_line = starts_line(self.text, token.start()) or self.state.leading
        if label == "Action Input:" and (on_new_line or cursor.sees(_INPUT)):
            raise Unreadable("'Action Input:' does not follow a line with 'Action:' and a skill's name")
        if not on_new_line:
            self._add(Part("prose", label))
        elif label == "Action:":
            self._action(token)
        elif state.acted and label != "Thought:":
            if cursor.peek():
                raise Unreadable(f"a call is followed by {label!r}, though it has not run yet")
        elif label == "Final Answer:" and state.thought is not None:
            self._end_thought()
            self._add(Part("doubt", fault=Unreadable("a call stands in the final answer")))
        else:
            if label == "Thought:" and state.thought is None and (state.leading or self.text.startswith("Question:")):
                state.thought = len(self.parts)
            self._add(Part("prose", label))

    def _action(self, token: re.Match[str]) -> None:
        cursor = self.cursor
        if REACT.start.match(self.text, token.start()):
            self._end_thought()
            if self.state.has_calls and not self.state.acted:
                raise Unreadable("the call before 'Action:' may be only a draft")
            cursor.position = token.start()
            self._add(Part("calls", calls=[read_form(cursor, REACT)], marked=True))
            self.state.acted = True
            return
        named = _ACTION_NAME.match(self.text, cursor.position)
        is_expected = self.state.acted or self.state.thought is not None
        if cursor.sees(_ACTION_JSON):
            self._end_thought()
        elif is_expected or (named and self.is_skill(named["name"])):
            raise Unreadable("'Action:' is not followed by a skill's name and a line with 'Action Input:'")
        self._add(Part("prose", token[0]))

    def _end_thought(self) -> None:
        """Its drafts go. Its words stay, since they may show that the call after them is only an example."""
        first = self.state.thought
        if first is not None:
            self.parts[first:] = [Part("thought", "".join(part.text for part in self.parts[first:]))]
            self.state = _State(has_calls=self.state.acted, acted=self.state.acted)

    def _bracket_or_marker(self) -> Part:
        if marker := self.cursor.sees(MARKER):
            calls = read_marked(self.cursor, marker[0], Shapes(self.is_skill, marked=True))
            return Part("calls", calls=calls, marked=True)
        part, left_open = read_unmarked(self.cursor, self.is_skill, leading=self.state.leading)
        if left_open:
            self.state.open_brackets += left_open
            self.state.open_data = self.state.open_data or '"' in part.text or "'" in part.text
        if part.kind != "data":
            self._check_hidden_reasoning(part.text)
        return part

    def _code(self, token: re.Match[str]) -> None:
        cursor, run = self.cursor, token[0]
        language = open_fence(cursor, run)
        if language is None:
            skip_span(cursor, run)
        elif _CALL_LANGUAGE.fullmatch(language) and self._fenced_calls(run, language):
            return
        else:
            rest = cursor.position
            closed = skip_fence(cursor, run)
            code = self.text[rest : cursor.position]
            if language.startswith(("json", "tool")) and resembles_call(code, self.is_skill):
                raise Unreadable("a code block mixes a call with other text")
            if not closed:
                self._add(Part("fault" if holds(MARKER, code) else "doubt", fault=CutOff("a code block is not closed")))
        code = self.text[token.start() : cursor.position]
        self._check_hidden_reasoning(code)
        self._add(Part("prose", code))

    def _fenced_calls(self, run: str, language: str) -> bool:
        """Take the fence's calls if it holds calls alone. If it holds none, stop inside it."""
        cursor = self.cursor
        found: list[Part] = []
        bare_calls = language.startswith(("tool", "function"))
        while cursor.sees(_BRACKET) or cursor.sees(MARKER) or (bare_calls and cursor.sees(CALL_START)):
            cursor.step()
            cursor.peek()
            open_before = self.state.open_brackets, self.state.open_data
            found.append(self._bracket_or_marker())
            self.state.open_brackets, self.state.open_data = open_before
            if found[-1].kind not in ("calls", "data"):
                break
            if not cursor.skip(","):
                cursor.skip(";")
        if not any(part.calls for part in found):
            return False
        closed = cursor.skip(run)
        if not closed and cursor.peek() and cursor.ends_within(run):
            raise cursor.cut_off()
        if not all(part.calls for part in found) or (not closed and cursor.peek()):
            raise Unreadable("a code block mixes a call with other text")
        if not closed:
            found[-1].calls[-1].repairs.append("Accepted a complete call in a code block that was not closed.")
        for part in found:
            part.fenced = True
            self._add(part)
        return True

    def _reasoning(self, opener: re.Match[str]) -> None:
        """Reasoning is scanned like the rest, so that a closing tag inside a draft's string does not end it."""
        closer = REASONING[opener[0]]
        first, state = len(self.parts), copy(self.state)
        self.state.thought = None
        may_step_back = self.state.leading and not self.reasoning_seen
        while (token := self._next_token()) and token[0] != closer:
            open_before = self.state.open_brackets
            fault = self._read(token)
            abandoned = not isinstance(fault, CutOff) if fault else self.state.open_brackets > open_before
            # A draft given up halfway through a string runs on past the closing tag.
            if may_step_back and abandoned and (end := self.text.find(closer, token.end(), self.cursor.position)) > 0:
                self.cursor.position = end
        drafts = self.parts[first:]
        del self.parts[first:]
        self.state = state
        self.reasoning_seen = True
        if token is None:
            unfinished = CutOff("the reasoning is cut off before its end")
            is_control_token = "|" in opener[0]
            if is_control_token or self.state.leading or any(part.kind in ("calls", "fault") for part in drafts):
                self._add(Part("fault", fault=unfinished))
            else:
                self._add(Part("doubt", self.text[opener.start() :], fault=unfinished))

    def _unopened_reasoning(self, closer: re.Match[str]) -> None:
        """Some templates put the opening tag in the prompt, so all before the first closing tag is reasoning."""
        if self.reasoning_seen or self.state.began_badly:
            self._check_hidden_reasoning(closer[0], always=True)
            self._add(Part("prose", closer[0]))
            return
        self.parts.clear()
        self.state = _State()
        self.reasoning_seen = True

    def _check_hidden_reasoning(self, text: str, *, always: bool = False) -> None:
        if self.state.has_calls and (always or not self.reasoning_seen) and holds(REASONING_END, text):
            self._add(Part("fault", fault=Unreadable("it is unclear where the reasoning ends")))
