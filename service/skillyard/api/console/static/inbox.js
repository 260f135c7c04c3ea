// All that needs a person, from every task.
import { json } from "./api.js";
import { settle } from "./decision.js";
import { empty, errorBox, fill, h, taskLink } from "./dom.js";
import { questionCard } from "./question.js";
import { getInbox } from "./requests.js";
import { resolveCard } from "./resolve.js";
import { poll } from "./timing.js";

/** It also brings the count in the page's header up to date. */
export async function loadInbox(signal) {
  const inbox = await json(getInbox(), signal);
  const total = inbox.questions.length + inbox.unknown.length + inbox.failed_undos.length;
  document.getElementById("waiting-count").textContent = total ? `${total}${inbox.has_more ? "+" : ""}` : "";
  return inbox;
}

export async function inboxView({ signal }) {
  const cards = new Map();
  const list = h("div.stack");
  const note = h("div.stack");
  const nothing = empty(
    "Nothing needs you",
    "Approvals, questions, calls whose outcome is unknown and failed undos appear here.",
  );
  let open = new Map();

  async function load() {
    const { questions, unknown, failed_undos, has_more, error } = await loadInbox(signal);
    const earlier = open;
    open = new Map(
      [...questions.map(questionEntry), ...[...unknown, ...failed_undos].map(callEntry)].sort(([, a], [, b]) =>
        a.order.localeCompare(b.order),
      ),
    );
    // New cards go last, and closed ones stay, so that none moves.
    for (const [id, { makeCard }] of open) if (!cards.has(id)) cards.set(id, makeCard());
    fill(list, cards.size ? [...cards.values()].map((card) => card.element) : nothing);
    fill(
      note,
      error && errorBox(error),
      has_more && h("p.notice", "There are more than these. Older ones appear as you settle them."),
    );
    for (const id of earlier.keys()) if (!open.has(id)) showVerdict(id);
  }

  async function showVerdict(id) {
    try {
      await cards.get(id).refresh();
      settle(list);
    } catch {
      // The next load finds it missing again.
      open.set(id, {});
    }
  }

  const { loaded, reload } = poll(3000, signal, load, (error) => fill(note, errorBox(error)));
  addEventListener("decided", () => settle(list), { signal });
  addEventListener("decided", reload, { signal });
  await loaded;
  return h("div.stack.narrow", h("h1", "Needs you"), list, note);
}

const originView = (taskId, input, call) =>
  h(
    "p.muted.one-line",
    input?.trim() ? ["In ", taskLink(taskId, input, call)] : taskLink(taskId, "Open its task", call),
  );

// Questions come first, since they expire. Ids sort by time.
function questionEntry({ task_id, task_input, interaction }) {
  const makeCard = () => questionCard(task_id, interaction, originView(task_id, task_input));
  return [interaction.interaction_id, { order: `1 ${interaction.interaction_id}`, makeCard }];
}

function callEntry(call) {
  const makeCard = () => resolveCard(call, originView(call.task_id, "", call));
  return [`${call.idempotency_key} ${call.status}`, { order: `2 ${call.started_at}`, makeCard }];
}
