// One call of a timeline: a row with its time bar, which opens to show the rest.
import { badge, button, errorBox, fill, folded, h, labelled, redrawn, reveal } from "./dom.js";
import { imageView } from "./files.js";
import { clip, count, duration } from "./format.js";
import { isObject, jsonView, visible } from "./json.js";
import { noteView } from "./notes.js";
import { needsResolving, resolveCard } from "./resolve.js";

const LINES = 200;
const NOTES = 6;
const ROLES = new Map([
  ["@undo", "undo"],
  ["@reconcile", "reconciler"],
]);

/** A fork's calls from before the fork belong to another task than `taskId`, and are resolved there. */
export function callView(call, taskId, startsOpen) {
  const label = h("span.call-label");
  const bar = h("span.bar");
  const time = h("span.call-time");
  const notes = h("span.notes");
  const pictures = h("span.pictures");
  const body = h("div.call-body");
  const summary = h("summary", label, h("span.track", bar), time, notes, pictures);
  const element = h("details.call", { open: startsOpen, ontoggle: drawBody }, summary, body);
  const drawParts = redrawn(h("div.parts"), () => callParts(call));
  const drawWaits = redrawn(h("div.wide"), () =>
    folded("Earlier waits", () => call.notes.slice(0, -NOTES).map(noteView)),
  );
  // The log's box lasts, so that a new line does not scroll it back or take its focus.
  const log = h("pre");
  const earlierLines = button("", showEarlier, "quiet");
  const output = h("div.wide", labelled("Log and output", earlierLines, log));
  let shownLines = LINES;
  let summedVersion;
  let drawnVersion;
  let card;

  function drawSummary(status) {
    fill(
      label,
      h("span.dot", { role: "img", "aria-label": status }),
      h("code", visible(clip(call.name, 128))),
      !["succeeded", "running"].includes(status) && badge(status),
      marks(call),
      h("span.gist", visible(gistOf(call))),
    );
    const earlier = call.notes.length - NOTES;
    fill(
      notes,
      earlier > 0 && h("span.note", `${count(earlier, "earlier wait")} inside`),
      call.notes.slice(-NOTES).map(noteView),
    );
    if (call.images && !pictures.firstChild)
      fill(
        pictures,
        call.images.map((image) => imageView(taskId, image)),
      );
  }

  function drawBody() {
    if (!element.open || drawnVersion === call.version) return;
    drawnVersion = call.version;
    const hidden = Math.max(call.lines.length - shownLines, 0);
    const lines = call.lines
      .slice(hidden)
      .map(({ level, message }) => h("div", h("span.muted", level, " "), clip(message, 10_000)));
    fill(log, lines);
    Object.assign(earlierLines, { textContent: `Show earlier lines (${hidden.toLocaleString()})`, hidden: !hidden });
    const mayResolve = needsResolving(call) && !call.isContinued && call.step.taskId === taskId;
    if (mayResolve) card ??= resolveCard({ ...call, task_id: taskId, step_id: call.step.data.step_id });
    else card?.learn(call.notes.at(-1)?.verdict);
    fill(
      body,
      drawParts(call.status, call.undo_error),
      call.notes.length > NOTES && drawWaits(call.notes.length),
      lines.length > 0 && output,
      card?.element,
    );
  }

  function showEarlier() {
    shownLines *= 5;
    drawnVersion = undefined;
    drawBody();
    log.scrollTop = 0;
    reveal(log);
  }

  /** `from` and `to` are the times at the two ends of the track. */
  return function draw({ depth, from, to }) {
    const neverRan = call.duration_ms === 0;
    const end = neverRan ? call.start : (call.end ?? to);
    const status = call.isContinued && call.status === "waiting" ? "waited" : call.status;
    if (summedVersion !== call.version) drawSummary(status);
    summedVersion = call.version;
    element.dataset.status = status;
    element.style.setProperty("--depth", depth);
    bar.style.setProperty("--from", (call.start - from) / (to - from || 1));
    bar.style.setProperty("--length", (end - call.start) / (to - from || 1));
    // Its own duration is that of its last try, with no wait.
    const ranThrough = call.end && call.starts <= 1 && !call.notes.length;
    time.textContent = neverRan ? "" : duration(ranThrough ? call.duration_ms : end - call.start);
    drawBody();
    return element;
  };
}

/** The badges that tell what a call's status does not. */
export function marks({ id, attempts, attempt, repairs, undo_error }) {
  const role = ROLES.get(id.split("/").pop());
  const tries = attempts ?? attempt;
  return [
    role && badge(role),
    undo_error && badge("undo failed"),
    tries > 1 && badge("tries", `${tries} tries`),
    repairs?.length > 0 && badge("repaired"),
  ];
}

/** What is known of a call, whether it ran or was only read. */
export function callParts(call) {
  return [
    call.error && h("div.wide", errorBox(call.error)),
    call.undo_error && h("div.wide", labelled("Its undo failed", errorBox(call.undo_error))),
    call.arguments !== undefined && labelled(["Arguments of call ", h("code", call.id)], jsonView(call.arguments)),
    ["succeeded", "undone"].includes(call.status) &&
      labelled(call.artifact_id ? "Result, kept as a file" : "Result", jsonView(call.result)),
    call.error?.details != null &&
      h(
        "div.wide",
        folded("Error details", () => jsonView(call.error.details)),
      ),
    call.repairs?.length > 0 &&
      h(
        "div.wide",
        labelled(
          "Repairs",
          h(
            "ul",
            call.repairs.map((text) => h("li.prose", text)),
          ),
        ),
      ),
  ];
}

/** Which call it is, and what went wrong or how far it has come. */
export function gistOf({ status, error, undo_error, progress, arguments: given }) {
  const pairs = isObject(given)
    ? Object.entries(given).map(([name, value]) => `${name}: ${JSON.stringify(value)}`)
    : [JSON.stringify(given ?? undefined)];
  const news =
    (undo_error ?? (status === "undone" ? null : error))?.message ??
    (status === "running" && progress && progressText(progress));
  return clip([clip(pairs.join(", "), news ? 40 : 160), news].filter(Boolean).join(" — "), 160);
}

function progressText({ message, done, total }) {
  const numbers = [done, total].filter((number) => number != null).map((number) => JSON.stringify(number));
  return `${message ?? ""} ${numbers.join(" of ")}`;
}
