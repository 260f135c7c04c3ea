// Paste a model's reply, and see what is read from it. Running it is a separate step.
import { guarded, submitButton } from "./actions.js";
import { json } from "./api.js";
import { callParts } from "./call.js";
import { curlButton } from "./curl.js";
import { badge, button, empty, errorBox, fill, h, labelled, reveal } from "./dom.js";
import { kept } from "./drafts.js";
import { count } from "./format.js";
import { readJson, visible } from "./json.js";
import { readReply, runCalls } from "./requests.js";
import { trial } from "./trial.js";

const EXAMPLE = '<tool_call>{"name": "calculate", "arguments": {"expression": "6 * 7"}}</tool_call>';

export function replyView({ signal }) {
  const text = h("textarea.code", {
    rows: 6,
    required: true,
    spellcheck: "false",
    "aria-label": "The model's reply",
    placeholder: EXAMPLE,
  });
  const kind = h(
    "select",
    { "aria-label": "Format" },
    h("option", "Raw text"),
    h("option", "OpenAI or Anthropic JSON"),
  );
  kept("reply", text);
  kept("reply:format", kind);
  const reading = h("section.stack");
  const { guard, outcome } = guarded();
  const tried = trial({ name: "reply", signal, entered: () => `${kind.selectedIndex} ${text.value}` });
  const modelOutput = () => (kind.selectedIndex ? readJson(text.value, "The message") : text.value);
  let edits = 0;

  // What is offered to run is always what the field holds.
  function oninput() {
    edits += 1;
    fill(reading);
    tried.draw();
  }

  async function read() {
    tried.clear();
    const [model_output, editsBefore] = [modelOutput(), edits];
    const found = await json(readReply(model_output), signal);
    if (edits === editsBefore) reveal(fill(reading, readingView(found, { model_output }, tried)));
  }

  return h(
    "div.stack.narrow",
    h("h1", "Read a reply"),
    h("p.muted", "See which calls are in a model's reply, and how they would be repaired. Reading runs nothing."),
    h(
      "form.card.stack",
      { onsubmit: guard(read), oninput },
      text,
      h(
        "div.row",
        submitButton("Read"),
        kind,
        h("span.grow"),
        curlButton(() => readReply(modelOutput())),
      ),
      outcome,
    ),
    reading,
    tried.element,
  );
}

function readingView({ text, error, calls }, batch, tried) {
  const { guard, outcome } = guarded();
  const doomed = doomedIds(calls);
  const runnable = calls.length - doomed.size;
  const run = button(
    `Run ${count(runnable, "call")}`,
    guard(() => tried.run(() => batch)),
  );
  return [
    h("h2", "What was read"),
    error && errorBox(error),
    text && labelled("Text", h("p.prose", text)),
    calls.map((call) => readCall(call, doomed)),
    !error &&
      !calls.length &&
      empty("No calls", "This reads as a plain answer. For a provider's message, choose the JSON format."),
    runnable > 0 &&
      h(
        "div.row",
        tried.holds(run),
        h("span.hint.grow", "For real, with any side effects."),
        curlButton(() => runCalls(batch)),
      ),
    outcome,
  ];
}

/** The calls that would fail, and those that need one of them, however indirectly. */
function doomedIds(calls) {
  const doomed = new Set(calls.filter((call) => call.error).map((call) => call.id));
  // A set's iterator also visits what is added on the way.
  for (const id of doomed) for (const call of calls) if (call.needs.includes(id)) doomed.add(call.id);
  return doomed;
}

function readCall(call, doomed) {
  const blockers = call.needs.filter((id) => doomed.has(id));
  const needs = blockers.length
    ? `it needs ${blockers.join(" and ")}, which would not succeed`
    : call.needs.length > 0 && `only if ${call.needs.join(" and ")} succeeded`;
  return h(
    "div.card.stack.read-call",
    h("div.row", h("code", visible(call.name)), forecast(call, blockers), needs && h("span.facts", needs)),
    callParts(call),
  );
}

function forecast({ error, approval }, blockers) {
  if (error) return badge("failed", "would fail");
  if (blockers.length) return badge("skipped", "would be skipped");
  return approval ? badge("approval", "would ask first") : badge("succeeded", "would run");
}
