// One skill: what it is, and a form to try it.
import { guarded, submitButton } from "./actions.js";
import { json } from "./api.js";
import { curlButton } from "./curl.js";
import { badge, folded, h, labelled } from "./dom.js";
import { jsonView } from "./json.js";
import { getSkill, runCalls } from "./requests.js";
import { schemaForm } from "./schema-form.js";
import { trial } from "./trial.js";

const TRAITS = ["approval", "idempotent", "sequential", "replayable", "isolated"];

export const traits = (skill) => TRAITS.filter((trait) => skill[trait]).map((trait) => badge(trait));

function approvalText({ when, editable }) {
  const rule = when === "function" ? "its function says so" : JSON.stringify(when);
  const edits = editable.length ? ` Editable: ${editable.join(", ")}.` : "";
  return `${when === true ? "Every call asks." : `A call asks when ${rule}.`}${edits}`;
}

function limitText({ name, concurrent, per_second, per_tenant, wait }) {
  const bounds = [concurrent && `${concurrent} at once`, per_second && `${per_second} a second`].filter(Boolean);
  return `${name}: ${bounds.join(" and ")}${per_tenant ? ", for each tenant" : ""}. A call queues for up to ${wait} s.`;
}

const retryText = ({ attempts, delay, factor, max_delay }) =>
  `${attempts} tries in all. Pauses begin at ${delay} s and grow ${factor}-fold, up to ${max_delay} s.`;

function policiesView(skill) {
  const policies = [
    ...skill.approvals.map((approval) => labelled("Approval", approvalText(approval))),
    skill.retry && labelled("Retry", retryText(skill.retry)),
    skill.limit && labelled("Limit", limitText(skill.limit)),
    skill.reconcile && labelled("Reconciled by", h("code", skill.reconcile)),
    skill.undo && labelled("Undone by", h("code", skill.undo)),
    skill.on_failure && labelled("On failure", "Its children that succeeded are undone."),
  ].filter(Boolean);
  return policies.length > 0 && [h("h2", "Policies"), h("div.card.stack", policies)];
}

export async function skillView({ name, signal }) {
  const skill = await json(getSkill(name), signal);
  const form = schemaForm(skill.parameters, { label: "Arguments" });
  const { guard, outcome } = guarded();
  const tried = trial(signal);
  const batch = () => ({ calls: [{ name: skill.name, arguments: form.read() }] });
  const facts = [
    skill.source,
    skill.alias !== skill.name && `alias ${skill.alias}`,
    skill.timeout && `times out after ${skill.timeout} s`,
  ];
  return h(
    "div.stack.narrow",
    h("div.row", h("h1", h("code", skill.name)), traits(skill)),
    h("p.prose", skill.description),
    h("p.facts", facts.filter(Boolean).join(" · ")),
    folded("Schema of its parameters", () => jsonView(skill.parameters)),
    skill.returns && folded("Schema of its result", () => jsonView(skill.returns)),
    policiesView(skill),
    h("h2", "Try it"),
    h(
      "form.card.stack",
      { onsubmit: guard(() => tried.run(batch())) },
      form.element,
      h(
        "div.row",
        submitButton("Run"),
        h("span.hint.grow", !skill.idempotent && "This is a real call, with its side effects."),
        form.toggle,
        curlButton(() => runCalls(batch())),
      ),
      outcome,
    ),
    tried.element,
  );
}
