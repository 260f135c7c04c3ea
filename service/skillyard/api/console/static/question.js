// A question for a person: an approval, a yes or no, a choice or a form.
import { submitButton } from "./actions.js";
import { json, schemaOf } from "./api.js";
import { curlButton } from "./curl.js";
import { decisionCard } from "./decision.js";
import { button, fill, folded, h, labelled } from "./dom.js";
import { drafts } from "./drafts.js";
import { when } from "./format.js";
import { exactJson, isObject, same } from "./json.js";
import { verdictOf } from "./log.js";
import { answer, eventPage } from "./requests.js";
import { plain } from "./schema.js";
import { schemaForm } from "./schema-form.js";

export function questionCard(taskId, asked, origin) {
  const id = asked.interaction_id;
  const facts = ["expires ", when(asked.expires_at)];
  const card = decisionCard({ id, title: asked.title, facts, origin, lookUp: () => recordedVerdict(taskId, asked) });
  const isApproval = asked.number === 0;
  const [yes, no] = isApproval ? ["Approve", "Deny"] : asked.schema ? ["Submit", "Decline"] : ["Yes", "No"];
  const accept = submitButton(yes);
  // It belongs to no form, so that Enter after a reason to deny never approves.
  const reason = card.reasonField({ form: "none" });
  const editor = h("div.stack");
  const edit =
    asked.editable &&
    button(
      "Edit arguments",
      card.guard(() => openEditor().then(focusEditor)),
    );
  const draft = `${id}:form`;
  let form = asked.schema && schemaForm(asked.schema, { label: "Your answer", draft, prefill: true });

  async function openEditor() {
    const value = Object.fromEntries(givenEditable(asked).map((name) => [name, asked.arguments[name]]));
    form = schemaForm(editableSchema(asked, await schemaOf(asked.name, "parameters")), {
      label: "Edits",
      draft,
      value,
    });
    const relabel = () => (accept.textContent = form.entered() === JSON.stringify(value) ? yes : "Approve with edits");
    fill(editor, h("fieldset.group", { oninput: relabel }, h("legend.name", "Run it with"), form.element, form.toggle));
    edit.remove();
    relabel();
  }

  const focusEditor = () => editor.querySelector("input, select, textarea, button").focus();

  function acceptance() {
    if (asked.schema) return { action: "submit", values: form.read() };
    const entered = form?.read() ?? {};
    if (!isObject(entered)) throw new Error("The edits must be a JSON object.");
    const removed = form && givenEditable(asked).find((name) => !Object.hasOwn(entered, name));
    if (removed) throw new Error(`An edit can change ${removed}, but cannot take it away.`);
    const edits = Object.entries(entered).filter(([name, value]) => !same(value, asked.arguments[name]));
    return { action: "approve", arguments: edits.length ? Object.fromEntries(edits) : undefined };
  }

  const withReason = (body) => ({ ...body, reason: reason.control.value.trim() || undefined });

  async function send(body) {
    try {
      await card.decide(answer(taskId, id, withReason(body)), verdictOf(asked, withReason(body)));
    } catch (error) {
      throw form && error.status === 422 ? form.blame(error) : error;
    }
  }

  // Edits from before Back are shown again before anything can be approved.
  const restored = edit && drafts.get(draft) && openEditor();
  const call = () => labelled(["Arguments of ", h("code", asked.name)], exactJson(asked.arguments));
  card.element.toggleAttribute("data-deliberate", !asked.schema);
  card.element.addEventListener(
    "submit",
    card.guard(() => Promise.resolve(restored).then(() => send(acceptance()))),
  );
  fill(
    card.controls,
    isApproval ? [call(), editor] : [form?.element, folded(["Asked by ", h("code", asked.name)], call)],
    reason,
  );
  fill(
    card.actions,
    accept,
    button(
      no,
      card.guard(() => send({ action: "deny" })),
    ),
    edit,
    h("span.grow"),
    asked.kind === "form" && form.toggle,
    curlButton(() => answer(taskId, id, withReason(acceptance()))),
  );
  return card;
}

const givenEditable = (asked) => asked.editable.filter((name) => Object.hasOwn(asked.arguments, name));

/** The skill's own schema for each editable argument. One that it does not describe is edited as JSON. */
function editableSchema(asked, parameters) {
  const { properties } = plain(parameters, parameters).schema;
  return {
    $defs: parameters.$defs,
    definitions: parameters.definitions,
    type: "object",
    properties: Object.fromEntries(asked.editable.map((name) => [name, properties?.[name] ?? {}])),
    required: givenEditable(asked),
  };
}

async function recordedVerdict(taskId, asked) {
  const isAnswer = ({ type, data }) => type === "interaction.submitted" && data.interaction_id === asked.interaction_id;
  for (let after = 0; ;) {
    const { events, has_more } = await json(eventPage(taskId, after));
    const found = events.find(isAnswer);
    if (found || !has_more) return found && verdictOf(asked, found.data, found.time);
    after = events.at(-1).id;
  }
}
