// One skill: what it is, and a form to try it.
import { guarded, submitButton } from "./actions.js";
import { json } from "./api.js";
import { curlButton } from "./curl.js";
import { addressOf, badge, errorBox, fill, folded, h, labelled, redrawn } from "./dom.js";
import { jsonView } from "./json.js";
import { staleWarning } from "./problems.js";
import { getSkill, listSkills, runCalls } from "./requests.js";
import { schemaForm } from "./schema-form.js";
import { poll } from "./timing.js";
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

function aboutView(skill) {
  const facts = [
    skill.source,
    skill.alias !== skill.name && `alias ${skill.alias}`,
    skill.timeout && `times out after ${skill.timeout} s`,
  ];
  return [
    h("div.row", h("h1", h("code", skill.name)), traits(skill)),
    h("p.prose", skill.description),
    h(
      "p.facts",
      facts.filter(Boolean).join(" · "),
      " · ",
      h("a", { href: addressOf("calls", { skill: skill.name }) }, "its calls"),
    ),
    folded("Schema of its parameters", () => jsonView(skill.parameters)),
    skill.returns && folded("Schema of its result", () => jsonView(skill.returns)),
    policiesView(skill),
  ];
}

export async function skillView({ name, signal }) {
  let skill = await json(getSkill(name), signal);
  let form;
  const draft = `skill ${skill.name}`;
  const { guard, outcome } = guarded();
  const warning = staleWarning();
  const problem = h("div");
  const drawAbout = redrawn(h("div.stack"), aboutView);
  const batch = () => ({ calls: [{ name: skill.name, arguments: form.read() }] });

  // A new schema gets new fields, which take over what was entered in the old ones.
  const fields = h("div.stack");
  const toggle = h("span");
  const drawFields = redrawn(fields, (parameters) => {
    form = schemaForm(parameters, { label: "Arguments", draft });
    fill(toggle, form.toggle);
    return form.element;
  });
  drawFields(skill.parameters);

  function onStep({ additional_output: { results } }) {
    if (results[0]?.error?.code === "invalid_arguments") form.blame(results[0].error);
  }

  async function load() {
    const [latest, { problems }] = await Promise.all(
      [getSkill(name), listSkills({ limit: 1 })].map((request) => json(request, signal)),
    );
    skill = latest;
    fill(problem);
    warning.draw(problems.filter(({ source }) => source === skill.source.replace(/:\d+$/, "")));
    drawAbout(skill);
    drawFields(skill.parameters);
  }

  const tried = trial({ name: draft, signal, entered: () => form.entered(), onStep });
  const { loaded, reload } = poll(5000, signal, load, (error) => fill(problem, errorBox(error)));
  function run() {
    reload();
    return tried.run(batch);
  }
  await loaded;
  return h(
    "div.stack.narrow",
    drawAbout(skill),
    h("h2", "Try it"),
    problem,
    warning.element,
    h(
      "form.card.stack",
      { onsubmit: guard(run), oninput: tried.draw, novalidate: true },
      fields,
      h(
        "div.row",
        tried.holds(submitButton("Run")),
        h("span.hint.grow", !skill.idempotent && "This is a real call, with its side effects."),
        toggle,
        curlButton(() => runCalls(batch())),
      ),
      outcome,
    ),
    tried.element,
  );
}
