// Schedules and webhook triggers: what starts tasks when nobody asks.
import { guarded, submitButton } from "./actions.js";
import { json, url } from "./api.js";
import { curlButton } from "./curl.js";
import { confirmed } from "./dialog.js";
import {
  addressOf,
  badge,
  button,
  empty,
  errorBox,
  fill,
  folded,
  h,
  labelled,
  redrawn,
  reveal,
  taskLink,
} from "./dom.js";
import { drafts } from "./drafts.js";
import { clip, duration, moment } from "./format.js";
import { jsonView } from "./json.js";
import { createTrigger, deleteTrigger, listTriggers } from "./requests.js";
import { schemaForm } from "./schema-form.js";
import { poll } from "./timing.js";

const text = (title, description) => ({ type: "string", title, description });
const WORK = {
  skill: text("Skill", "The skill or flow to call. Give this, or text for the model."),
  arguments: { title: "Arguments", description: 'For the skill, such as {"city": "Oslo"}.' },
  input: { ...text("Text for the model", "What it is to do each time."), contentMediaType: "text/plain" },
};
const SCHEDULE = {
  cron: text("Cron expression", "30 2 * * * is half past two each night. Give this, or a number of seconds."),
  timezone: { ...text("Time zone", "For the cron expression, such as Europe/Oslo."), default: "UTC" },
  every: { type: "number", minimum: 1, title: "Seconds between ticks" },
  ...WORK,
  overlap: { type: "boolean", default: false, title: "Start a task while the last one is unfinished" },
};
const WEBHOOK = {
  scheme: {
    title: "Sender",
    oneOf: [
      { const: "standard", title: "Standard Webhooks" },
      { const: "github", title: "GitHub" },
    ],
  },
  events: {
    type: "array",
    items: { type: "string" },
    default: ["*"],
    title: "Events",
    description: "Globs, such as issues.*",
  },
  ...WORK,
};

/** Without the setting `public_url`, the service gives only a path. */
const absolute = (address) => url(address.replace(/^\//, ""));

export async function triggersView({ signal }) {
  const list = h("div.stack");
  const problem = h("div");
  const made = h("section.stack");
  let rows = new Map();

  async function load() {
    const { triggers } = await json(listTriggers(), signal);
    rows = new Map(triggers.map(({ trigger_id: id }) => [id, rows.get(id) ?? triggerView(onDeleted)]));
    fill(problem);
    fill(
      list,
      triggers.length
        ? triggers.map((trigger) => rows.get(trigger.trigger_id)(trigger))
        : empty(
            "No schedules or triggers",
            "A schedule starts a task at set times, and a trigger when a webhook arrives.",
          ),
    );
  }

  function onDeleted() {
    reload();
    reveal(fill(made, h("p.muted", { role: "status" }, "It was deleted.")));
  }

  function onCreated({ secret, url: address }) {
    reload();
    const given = secret && [
      labelled("Address", h("pre", absolute(address))),
      labelled("Signing secret, shown only now", h("pre", secret)),
    ];
    reveal(
      fill(
        made,
        h("div.card.stack", { role: "status" }, h("h2", secret ? "Give these to the sender" : "It was created"), given),
      ),
    );
  }

  const { loaded, reload } = poll(10_000, signal, load, (error) => fill(problem, errorBox(error)));
  await loaded;
  return h(
    "div.stack.narrow",
    h("h1", "Schedules and triggers"),
    problem,
    list,
    made,
    creator("schedule", SCHEDULE, { scheme: "schedule" }, onCreated),
    creator("trigger", WEBHOOK, {}, onCreated),
  );
}

function creator(noun, properties, fixed, onCreated) {
  const draft = `new ${noun}`;
  const element = h("details.folded", { open: Boolean(drafts.get(draft)) });

  function draw() {
    const form = schemaForm({ type: "object", properties, required: ["scheme"] }, { label: `The ${noun}`, draft });
    const { guard, outcome } = guarded();
    const request = () => createTrigger({ ...fixed, ...form.read() });
    async function create() {
      const created = await json(request());
      drafts.delete(draft);
      element.open = false;
      draw();
      onCreated(created);
    }
    const actions = h("div.row", submitButton(`Create ${noun}`), h("span.grow"), form.toggle, curlButton(request));
    return fill(
      element,
      h("summary", `New ${noun}`),
      h(
        "form.card.stack",
        { onsubmit: guard(create), novalidate: true, "data-deliberate": true },
        form.element,
        actions,
        outcome,
      ),
    );
  }

  return draw();
}

function triggerView(onDeleted) {
  const { guard, outcome } = guarded();
  const drawTitle = redrawn(h("h3.grow"), (skill, input) =>
    skill ? ["Call ", h("code", skill)] : h("bdi", clip(input, 200)),
  );
  const drawFacts = redrawn(h("p.facts"), factsOf);
  let trigger;

  async function remove() {
    const noun = trigger.scheme === "schedule" ? "schedule" : "trigger";
    if (
      !(await confirmed(
        `Delete this ${noun}?`,
        "It will start no more tasks. Those that it has started are kept.",
        `Delete ${noun}`,
      ))
    )
      return;
    await json(deleteTrigger(trigger.trigger_id));
    onDeleted();
  }

  const deleting = button("Delete", guard(remove), "quiet");
  const raw = folded("JSON", () => jsonView(trigger));
  const head = h("div.row");
  const element = h("div.card.stack.trigger");
  return (latest) => {
    trigger = latest;
    fill(
      head,
      badge(trigger.scheme === "standard" ? "webhook" : trigger.scheme),
      drawTitle(trigger.skill, trigger.input),
      deleting,
    );
    return fill(element, head, drawFacts(trigger), raw, outcome);
  };
}

function factsOf({ scheme, cron, timezone, every, next_at, last_task_id, events, url: address, skill }) {
  const timing = cron ? [h("code", cron), ` in ${timezone ?? "UTC"}`] : every && `Every ${duration(every * 1000)}`;
  const facts = [
    scheme === "schedule" ? timing : ["On ", h("code", events.join(", ")), " at ", h("code", absolute(address))],
    next_at && ["next at ", moment(next_at), " your time"],
    last_task_id && taskLink(last_task_id, "its latest task"),
    skill && h("a", { href: addressOf("calls", { skill }) }, "the skill's calls"),
  ];
  return facts.filter(Boolean).map((fact, at) => [at > 0 && " · ", fact]);
}
