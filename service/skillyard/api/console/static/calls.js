// Finding calls, across tasks.
import { json } from "./api.js";
import { callParts, gistOf, marks } from "./call.js";
import { verdictView } from "./decision.js";
import { badge, empty, fill, h, redrawn, taskLink } from "./dom.js";
import { clip, duration, fromNow, moment, when } from "./format.js";
import { visible } from "./json.js";
import { filterForm, pagedList } from "./list.js";
import { resolutionOf } from "./log.js";
import { listCalls } from "./requests.js";
import { needsResolving, resolveCard } from "./resolve.js";

const PAGE = 50;
const STATUSES = ["succeeded", "failed", "unknown", "running", "waiting", "skipped", "cancelled", "undone"];

export async function callsView({ query, signal }) {
  async function load(filters) {
    const { calls, has_more, cursor } = await json(listCalls({ ...filters, limit: PAGE }), signal);
    return { items: calls, before: has_more && cursor };
  }

  const list = pagedList({
    path: "calls",
    query,
    signal,
    load,
    rowView,
    nothing,
    keyOf: (call) => call.idempotency_key,
  });
  const filter = (label, control) => h("label.field", h("span.caption", label), control);
  const text = (name, placeholder) =>
    h("input", { type: "search", name, placeholder, spellcheck: "false", autocapitalize: "off" });
  const time = (name) => h("input", { type: "datetime-local", name });
  const controls = [
    filter("Words", text("q", "Arguments, errors")),
    filter("Skill", text("skill", "refund, or shop.*")),
    filter(
      "Status",
      h(
        "select",
        { name: "status" },
        h("option", { value: "" }, "Any"),
        STATUSES.map((status) => h("option", status)),
      ),
    ),
    filter("Error code", text("code", "timeout")),
    filter("Since", time("since")),
    filter("Until", time("until")),
    filter("Task", text("task", "A task's id")),
    h("a.clear", { href: "#/calls" }, "Clear filters"),
  ];
  addEventListener("decided", list.reload, { signal });
  await list.loaded;
  return h("div.stack", h("h1", "Calls"), filterForm(query, controls, list.reload), list.element);
}

function rowView({ idempotency_key }) {
  const summary = h("summary.call-row");
  const body = h("div.call-body");
  function onreopen() {
    element.open = true;
    draw(latest);
  }

  const element = h(
    "details.found-call",
    { "data-key": idempotency_key, ontoggle: () => draw(latest), onreopen },
    summary,
    body,
  );
  const drawSummary = redrawn(summary, callRow);
  const parts = h("div.parts");
  const drawParts = redrawn(parts, (call) => [callParts(call), h("div.wide.stack", factsOf(call))]);
  let latest;
  let card;

  function draw(call) {
    drawSummary((latest = call), fromNow(call.started_at));
    if (!element.open) return element;
    if (needsResolving(call)) card ??= resolveCard(call);
    else card?.learn(resolutionOf(call));
    fill(body, drawParts(call), card?.element);
    return element;
  }

  return draw;
}

function callRow(call) {
  return [
    badge(call.status),
    h("span.call-label", h("code", visible(clip(call.name, 128))), marks(call), h("span.gist", visible(gistOf(call)))),
    h("span.call-time", call.duration_ms > 0 && duration(call.duration_ms)),
    when(call.started_at),
  ];
}

function factsOf(call) {
  return [
    call.previous && h("p", verdictView(resolutionOf(call))),
    call.cut && h("p.hint", `Shortened here: ${call.cut.join(", ")}. Its task has the whole.`),
    h(
      "p.facts",
      "Started ",
      moment(call.started_at),
      call.parent_id && [" by call ", h("code", call.parent_id)],
      " · idempotency key ",
      h("code", call.idempotency_key),
    ),
    h("p", taskLink(call.task_id, "Open in its task", call)),
  ];
}

function nothing(filters) {
  if (Object.values(filters).some(Boolean))
    return empty("No call matches", "Words must be whole, and a skill's name must be too, unless it ends in *.");
  return empty("No calls yet", "Every call appears here, whichever way it came in.");
}
