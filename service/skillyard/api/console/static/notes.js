// What happened to a call on its way, a line for each: a failed try, a wait or a decision.
import { verdictView } from "./decision.js";
import { h } from "./dom.js";
import { clip, moment } from "./format.js";
import { visible } from "./json.js";

const WAITS = {
  timer: { open: "Sleeps until ", release: "Slept until " },
  callback: {
    open: "Waits for a callback until ",
    release: "Its callback came at ",
    expire: "No callback had come by ",
  },
  limit: { open: "Queues for its limit until ", release: "Queued for its limit until ", expire: "Gave up queuing at " },
};

export function noteView({ retry, wait, ending, asked, verdict }) {
  if (retry)
    return h(
      "span.note",
      `Try ${retry.attempt} failed: `,
      h("q", clip(retry.error.message, 200)),
      " Next try at ",
      moment(retry.until),
    );
  if (wait)
    return h(
      "span.note",
      WAITS[wait.kind]?.[ending?.action ?? "open"] ?? "Its wait was withdrawn at ",
      moment(ending?.time ?? wait.until),
    );
  const question = asked?.number > 0 && asked.kind !== "client" && [h("q", visible(clip(asked.title, 200))), " "];
  if (verdict) return h("span.note", question, verdictView(verdict));
  const whom = asked.kind === "client" ? "its client" : asked.number ? "an answer" : "approval";
  return h("span.note", `Waits for ${whom} until `, moment(asked.expires_at));
}
