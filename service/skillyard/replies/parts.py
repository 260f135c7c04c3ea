"""The parts of a text, and whether the prose around its calls shows that they are only quoted."""

import re
from itertools import groupby, pairwise
from typing import Literal

from msgspec import Struct

from skillyard.core.calls import Call
from skillyard.core.values import digest
from skillyard.replies.faults import Unreadable

_SEPARATORS = " \t\r\n,;"
_NEAR = 200
_OPEN_ENDED = tuple(",\"'“‘«(=>`-")
_REST_OF_SENTENCE = r"[^.!?\n]*\Z"
_NOT_MEANT = (
    r"(?:\b(?:you|one) (?:could|can|would|might) (?:call|send|write|use|run)\b|\bwould (?:look|send|call|write)\b"
    rf"|\b(?:format|syntax) is\b|\b(?:not|never|don't|won't) (?:run|call|send|execute)\b){_REST_OF_SENTENCE}"
    r"|(?:<!--|<(?:example|code|pre|tool_response|tool_result)>)\Z"
)
# Without call markup, any word of an example in the sentence before a call is enough.
_MENTIONS_EXAMPLE = re.compile(
    r"(?:\bfor (?:example|instance)\b|\be\.g\.|\bexample(?: \w+)?(?=\W*:)|\ban example\b(?!\.\w)|\blooks? like\b"
    rf"|\bwould be\b){_REST_OF_SENTENCE}",
    re.IGNORECASE,
)
_FOR_EXAMPLE = r"(?:for (?:example|instance)\b|e\.g\.|(?:as|by way of) an? (?:\w+ )?(?:example|illustration)\b)"
_EXAMPLE = r"examples?(?=\W*\Z|[,:]| (?:of|for|to|that|with|in|only|[a-z]+ing|(?:tool |function )?calls?|usage)\b)"
_CALL = r"(?:calls?|invocation)"
_PRESENTS_EXAMPLE = re.compile(
    # "For example, to add:", "An example would be:", "Example 2:"
    rf"(?:^|[.!?:]\s)\W*+(?:(?:so|and|just),? )?(?:{_FOR_EXAMPLE}|(?:(?:an?|one|another) (?:\w+ )?)?{_EXAMPLE}"
    r"|(?:an?|one|another) (?:\w+ )?example (?:is|would|could|might|follows)\b|examples?(?: \w+)?(?=\W*\Z))"
    rf"{_REST_OF_SENTENCE}"
    # "Here is a short example of it:", "Let me show you an example."
    r"|\b(?:(?:here|this|that|below|following|it)(?:['\u2019]s| is| are)|show|give|provide|consider)"
    rf"(?: \w+,?){{0,3}} {_EXAMPLE}[^.!?\n]*\.?\Z"
    # "A call to add looks like this:", "The call is, for example:"
    rf"|(?:\blooks? like (?:this|so|the following)\b|\bexample of (?:\w+ ){{0,3}}{_CALL}\b"
    rf"|\b{_CALL}(?: (?:to|of) \S+)?(?: \w+)? (?:looks? like|would be|is,? {_FOR_EXAMPLE})){_REST_OF_SENTENCE}"
    # "Use the add skill, e.g.:"
    rf"|\b(?:{_FOR_EXAMPLE}|(?:this|following) example|(?:example|sample) (?:tool |function )?(?:{_CALL}|usage|syntax)"
    r"|(?<!what )it (?:would be|looks like))(?: like (?:this|so))?\W*\Z"
    rf"|{_NOT_MEANT}",
    re.IGNORECASE | re.MULTILINE,
)
_SECOND_THOUGHT = re.compile(
    r"(?:^|[.!?]\s)\W*+(?:(?:(?:no|but|oh|hmm),? )?(?:wait|actually)[,.!:—]"
    r"|oops|whoops|sorry, I meant|correction\b|scratch that)"
    r"|\b(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not right)|\bmy mistake\b|\blet me (?:correct|redo)\b"
    r"|\bcorrected (?:call|version)\b",
    re.IGNORECASE | re.MULTILINE,
)


class Part(Struct):
    """`marked` calls have call markup, `fenced` ones a code fence. A `doubt` counts only if the reply has calls.

    A `thought` is prose that is left out of the reply's text.
    """

    kind: Literal["prose", "thought", "data", "calls", "fault", "doubt"]
    text: str = ""
    calls: list[Call] = []
    marked: bool = False
    fenced: bool = False
    fault: Unreadable | None = None


def prose_of(parts: list[Part]) -> str:
    spoken = (part for part in parts if part.kind != "thought")
    runs = ["".join(part.text for part in run) for _, run in groupby(spoken, lambda part: part.kind == "calls")]
    return "\n".join(run.strip() for run in runs if run.strip(_SEPARATORS) or len(runs) == 1)


def judge(parts: list[Part]) -> Unreadable | None:
    """Why nothing in the text may run, if there is a reason."""
    has_calls = any(part.calls for part in parts)
    for part in parts:
        if part.kind == "fault" or (has_calls and part.kind == "doubt"):
            return part.fault
    if not has_calls:
        return None
    solid = [part for part in parts if part.kind != "prose" or part.text.strip(_SEPARATORS)]
    for pair in pairwise(solid):
        if {part.kind for part in pair} == {"calls", "data"} and not any(part.fenced for part in pair):
            return Unreadable("a value that is not a call stands in a row with calls")
    if any(part.marked and part.fenced for part in parts) and prose_of(parts):
        return Unreadable("call markup in a code block may be only an example")
    runs = [list(run) for _, run in groupby(parts, lambda part: part.kind == "calls")]
    texts = ["", *("".join(part.text for part in run) for run in runs), ""]
    for index, run in enumerate(runs):
        before, after = texts[index], texts[index + 2]
        if index > 1 and not before.strip(_SEPARATORS):
            before = ""
        if index + 2 < len(runs) and not after.strip(_SEPARATORS):
            after = ""
        if run[0].calls and _is_quoted(before, after, run[0]):
            return Unreadable("a call stands inside a sentence or an example, so it may be only quoted")
        if run[0].calls and _SECOND_THOUGHT.search(after[:_NEAR]):
            return Unreadable("the words after a call seem to take it back")
    marks = [part.marked for part in solid if part.calls]
    if len(marks) > 1 and not all(marks) and _restates(solid):
        return Unreadable("the same call is written twice, so it is unclear how often it should run")
    return None


def _restates(parts: list[Part]) -> bool:
    """Models announce a call and then make it. Only a row of calls in one form, or markup on each, means "again"."""
    first_seen: dict[str, int | None] = {}
    row, marked = 0, False
    for part in parts:
        row += not part.calls
        # One marker may announce a whole row.
        marked = part.marked or (marked and bool(part.calls))
        place = None if marked else row
        if any(first_seen.setdefault(digest([call.name, call.arguments]), place) != place for call in part.calls):
            return True
    return False


def _is_quoted(before: str, after: str, first: Part) -> bool:
    lead_in = before.rstrip()[-_NEAR:]
    if lead_in and (_PRESENTS_EXAMPLE.search(lead_in) or (not first.marked and _MENTIONS_EXAMPLE.search(lead_in))):
        return True
    same_line = before.rpartition("\n")[2].rstrip()
    # A template's marker is one token, and may follow the last word with nothing between.
    glued = first.marked and before[-1:].isalnum()
    if (same_line[-1:].isalnum() or same_line.endswith(_OPEN_ENDED)) and not (glued or first.fenced):
        return True
    if rest_of_line := after.partition("\n")[0].strip():
        return not rest_of_line[0].isupper()
    return lead_in[-1:].isalnum() and after.lstrip()[:1].islower()
