// One step of a timeline: what was said, its calls, and how it ended.
import { guarded } from "./actions.js";
import { callView } from "./call.js";
import { button, errorBox, fill, folded, h, labelled, moreButton, redrawn } from "./dom.js";
import { count, duration, tokens } from "./format.js";
import { jsonView } from "./json.js";
import { tree } from "./log.js";
import { markdownView } from "./markdown.js";

const ROWS = 100;
const TITLES = { model: "Model turn", calls: "Calls", resume: "Resumed", cancel: "Cancelled" };

export function stepView(step, { taskId, openCalls, onFork, sought }) {
  const { guard, outcome } = guarded();
  const fork =
    onFork &&
    button(
      "Fork from here",
      guard(() => onFork(step.data.step_id)),
      "quiet.fork",
    );
  const facts = h("span.facts");
  const raw = folded("JSON", () => jsonView(step.data));
  const head = h(
    "header",
    h("span.step-number", step.number),
    h("h3", TITLES[step.data.name] ?? step.data.name),
    facts,
    fork,
  );
  const said = step.data.input && saidView("Input", step.data.input);
  const calls = h("div.calls");
  const more = moreButton(calls, showMore);
  const element = h("li.step");
  const callViews = new Map();
  const replyViews = new Map();
  let shownRows = ROWS;
  let drawn;

  const drawEnding = redrawn(h("div.stack"), (error, steering) => [
    error && errorBox(error),
    steering.map((text) => saidView("Steering for the next turn", text)),
  ]);

  function showMore() {
    shownRows *= 3;
    drawCalls();
  }

  function drawCalls() {
    const rows = tree(step);
    const from = rows.reduce((time, [call]) => Math.min(time, call.start), Infinity);
    const to = rows.reduce((time, [call]) => Math.max(time, call.end ?? Math.max(call.start, Date.now())), from);
    // Among thousands of calls, those that still run or went wrong are the ones to see.
    const isSought = (call) => sought?.stepId === step.data.step_id && sought.callId === call.id;
    const notable = rows
      .slice(shownRows)
      .filter(([call]) => call.status !== "succeeded" || call.undo_error || isSought(call));
    const shown = [
      ...rows.slice(0, shownRows),
      ...notable.filter(([call], at) => at < shownRows || isSought(call)),
    ].map(([call, depth]) => {
      if (!callViews.has(call))
        callViews.set(call, callView(call, taskId, isSought(call) || (openCalls && depth === 0)));
      const row = callViews.get(call)({ depth, from, to });
      row.classList.toggle("sought", isSought(call));
      return row;
    });
    more.textContent = `Show more calls (${(rows.length - shown.length).toLocaleString()})`;
    return fill(calls, shown, shown.length < rows.length && more);
  }

  function drawReply([id, text]) {
    if (!replyViews.has(id))
      replyViews.set(
        id,
        redrawn(h("div.reply"), (text, isWhole) => (isWhole ? markdownView(text) : h("p.prose", text))),
      );
    return text.trim() && replyViews.get(id)(text.trim(), Boolean(step.end));
  }

  return function draw() {
    if (step.end && drawn === step.version) return element;
    drawn = step.version;
    const { usage, error, results } = step.data.additional_output;
    const took = duration((step.end ?? Date.now()) - step.start);
    facts.textContent = [step.calls.size && count(step.calls.size, "call"), tokens(usage), took]
      .filter(Boolean)
      .join(" · ");
    element.dataset.status = step.end ? "completed" : "running";
    if (fork) fork.hidden = !step.end || results.some(({ status }) => status === "waiting");
    const own = step.replies.get(step.data.step_id) ?? (results.length || error ? "" : (step.data.output ?? ""));
    const ofSkills = [...step.replies].filter(([id]) => id !== step.data.step_id);
    return fill(
      element,
      head,
      step.end && raw,
      outcome,
      said,
      drawReply([step.data.step_id, own]),
      step.calls.size > 0 && drawCalls(),
      ofSkills.map(drawReply),
      drawEnding(error, step.steering),
    );
  };
}

const saidView = (label, text) => h("div.said", labelled(label, h("p.prose", text)));
