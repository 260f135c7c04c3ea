// Settling a call by hand: one whose outcome is unknown, or one whose undo failed.
import { submitButton } from "./actions.js";
import { json, schemaOf } from "./api.js";
import { curlButton } from "./curl.js";
import { decisionCard } from "./decision.js";
import { badge, fill, h, labelled } from "./dom.js";
import { drafts, kept } from "./drafts.js";
import { when } from "./format.js";
import { jsonView } from "./json.js";
import { resolutionOf } from "./log.js";
import { listCalls, resolveCall } from "./requests.js";
import { schemaForm } from "./schema-form.js";

export const needsResolving = (call) => call.status === "unknown" || Boolean(call.undo_error);

/** `call` is as a search gives it. Without an `origin` the card stands beside the call, and does not repeat it. */
export function resolveCard(call, origin) {
  const id = `${call.step_id}/${call.id}`;
  const title = call.undo_error ? `${call.name} could not be undone` : `Did ${call.name} take effect?`;
  const facts = origin && [badge(call.undo_error ? "undo failed" : "unknown"), " ", when(call.started_at)];
  const card = decisionCard({ id, title, facts, origin, lookUp: () => recordedVerdict(call) });
  const reason = card.reasonField();
  const finding = call.undo_error ? undoneByHand() : outcomeFields(call, id);

  async function body() {
    return {
      call_id: call.id,
      step_id: call.step_id,
      ...(await finding.read()),
      reason: reason.control.value.trim() || undefined,
    };
  }

  async function send() {
    const resolution = await body();
    await card.decide(resolveCall(call.task_id, resolution), resolutionOf(resolution)).catch((error) => {
      throw error.status === 422 && finding.blame ? finding.blame(error) : error;
    });
  }

  card.element.toggleAttribute("data-deliberate");
  card.element.addEventListener("submit", card.guard(send));
  fill(card.controls, origin && evidence(call), finding.element, reason);
  fill(
    card.actions,
    submitButton(call.undo_error ? "Mark as undone" : "Resolve"),
    h("span.grow"),
    curlButton(async () => resolveCall(call.task_id, await body())),
  );
  return card;
}

function evidence(call) {
  return [
    h("p.prose", (call.undo_error ?? call.error).message),
    labelled(call.cut?.includes("arguments") ? "Arguments, shortened" : "Arguments", jsonView(call.arguments)),
    call.undo_error && labelled("Result", jsonView(call.result)),
    h("p.facts", "Idempotency key ", h("code", call.idempotency_key)),
  ];
}

const undoneByHand = () => ({
  element: h("p.muted", "Its effect still stands. Reverse it in the other system, and then say so here."),
  read: () => ({ status: "undone" }),
});

function outcomeFields(call, id) {
  const options = { "": "Choose…", succeeded: "It took effect", failed: "It had no effect" };
  const status = kept(
    `${id}:choice`,
    h(
      "select",
      { onchange: draw },
      Object.entries(options).map(([value, text]) => h("option", { value }, text)),
    ),
  );
  const resume = h("input", {
    type: "checkbox",
    checked: drafts.get(`${id}:resume`),
    onchange: () => drafts.set(`${id}:resume`, resume.checked),
  });
  const more = h("div.stack");
  let loading;
  let form;

  async function draw() {
    more.hidden = status.value !== "succeeded";
    if (more.hidden) return;
    const returns = await (loading ??= schemaOf(call.name, "returns"));
    form ??= schemaForm(returns, {
      label: "Its result",
      draft: `${id}:form`,
      required: Boolean(returns.type ?? returns.$ref) && returns.type !== "null",
    });
    const result =
      returns.type !== "null" &&
      h("fieldset.group", h("legend.name", "What it would have returned"), form.element, form.toggle);
    fill(
      more,
      result,
      !call.parent_id && h("label.check", resume, "Also run the calls that were skipped because of it"),
    );
  }

  draw();
  return {
    element: [h("label.field", h("span.name", "What does the other system say?"), status), more],
    async read() {
      if (!status.value) throw new Error("Say whether the call took effect.");
      if (status.value === "failed") return { status: "failed" };
      if (!form) await draw();
      return { status: "succeeded", result: form.read(), resume: resume.checked };
    },
    blame: (error) => form?.blame(error) ?? error,
  };
}

async function recordedVerdict({ task_id: task, step_id, id, name }) {
  for (let before; ;) {
    const { calls, has_more, cursor } = await json(listCalls({ task, skill: name, limit: 1000, before }));
    const found = calls.find((call) => call.id === id && call.step_id === step_id);
    if (found) return needsResolving(found) ? undefined : resolutionOf(found);
    if (!has_more) return { status: "deleted" };
    before = cursor;
  }
}
