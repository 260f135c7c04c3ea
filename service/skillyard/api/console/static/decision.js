// A card on which a person decides something once, and which then shows what was decided.
import { guarded } from "./actions.js";
import { attempts, json } from "./api.js";
import { badge, fill, h, reveal } from "./dom.js";
import { drafts, kept } from "./drafts.js";
import { focusOn } from "./focus.js";
import { clip, moment } from "./format.js";
import { same, visible } from "./json.js";
import { pause } from "./timing.js";

const RETRY_MS = 1500;

/** A verdict is {status, by, time, reason, values, edits}. All but the status may be missing. */
export function verdictView({ status, by, time, reason, values, edits }) {
  const details = [edits && ["with the edit ", edits], values != null && ["with ", values]].filter(Boolean);
  return h(
    "span.verdict",
    badge(status),
    by && [" by ", h("bdi.name", by)],
    time && [" at ", moment(time)],
    details.map(([words, value]) => [", ", words, h("code", visible(clip(JSON.stringify(value), 500)))]),
    reason && [": ", h("q.prose", visible(reason))],
  );
}

/** `lookUp` reads the verdict from the record, if that has one. `id` names the card's drafts. */
export function decisionCard({ id, title, facts, origin, lookUp }) {
  const { guard, outcome } = guarded();
  const tries = attempts();
  const controls = h("fieldset.stack.bare");
  const actions = h("div.row.actions");
  const state = h("span.facts", facts);
  const notice = h("p.notice", { role: "status", hidden: true });
  const element = h(
    "form.question.stack",
    { "aria-label": title, novalidate: true, oninput: () => (isEdited = true) },
    h("div.row", h("h3.prose.grow", visible(title)), state),
    origin,
    controls,
    actions,
    notice,
    outcome,
  );
  const say = (text) => Object.assign(notice, { textContent: text, hidden: !text });
  let isEdited = false;
  let isSending = false;
  let isClosed = false;

  /** The card keeps its place, so that another card's button does not slide under the pointer. */
  function close(verdict, remark) {
    if ([controls, actions, outcome].some((part) => part.contains(document.activeElement))) focusOn(actions);
    isClosed = controls.disabled = true;
    element.classList.add("closed");
    fill(state);
    fill(outcome);
    fill(actions, h("p", { role: "status" }, verdictView(verdict)));
    say(remark);
    for (const part of ["reason", "form", "choice", "resume"]) drafts.delete(`${id}:${part}`);
  }

  const recorded = () =>
    lookUp().catch((error) => (error.status === 404 ? { status: "deleted" } : Promise.reject(error)));

  async function recordedOnceReachable() {
    while (element.isConnected) {
      try {
        return await recorded();
      } catch (error) {
        if (!error.isBreak && error.status !== 429) throw error;
        say("The connection broke, so it is not known yet whether your answer counted. Reading the record…");
        await pause(RETRY_MS);
      }
    }
  }

  /** `mine` is the verdict that the request asks for. */
  async function decide(request, mine) {
    isSending = true;
    try {
      await json({ ...request, key: tries.of(request).key });
      close({ ...mine, by: "you", time: new Date().toISOString() }, "");
    } catch (error) {
      if (!error.isBreak && error.status !== 409) throw error;
      const verdict = await recordedOnceReachable();
      say("");
      if (!verdict)
        throw error.isBreak ? new Error("The record does not show your answer. It is safe to send it again.") : error;
      const isMine =
        error.isBreak &&
        ["status", "reason", "values", "edits"].every((key) => same(verdict[key] ?? null, mine[key] ?? null));
      close(verdict, isMine ? "" : "Your answer did not count, because this had already been decided.");
    } finally {
      isSending = false;
      dispatchEvent(new Event("decided"));
    }
    reveal(notice.hidden ? actions : notice);
  }

  /** For a decision that was made somewhere else. */
  function learn(verdict) {
    if (verdict && !isSending && !isClosed)
      close(verdict, isEdited ? "This was decided elsewhere. What you entered here was not sent." : "");
  }

  return {
    element,
    controls,
    actions,
    guard,
    decide,
    learn,
    refresh: async () => isClosed || isSending || learn(await recorded()),
    /** Whether it is closed, and has nothing more to tell. */
    isSpent: () => isClosed && notice.hidden,
    reasonField: (attributes) =>
      h(
        "label.field",
        h("span.caption", "Reason, if you want one on record"),
        kept(`${id}:reason`, h("input", { maxlength: 10_000, ...attributes })),
      ),
  };
}

/** Ignore the pointer for a moment after cards have moved, since it may have been about to approve another. */
export function settle(list) {
  list.classList.add("settling");
  setTimeout(() => list.classList.remove("settling"), 600);
}
