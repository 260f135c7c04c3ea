// A value that is edited in fields or as JSON. Going from one to the other never changes it.
import { button, fill, h, reveal } from "./dom.js";
import { drafts } from "./drafts.js";
import { field } from "./fields.js";
import { parse, pretty, readJson, same } from "./json.js";
import { faultIn, faultOf, Typed } from "./schema.js";

/**
 * What is entered is kept as the draft named `draft`. With `prefill`, defaults are entered. Without, they are only
 * hinted at, and a blank field is left out. The form around it must be `novalidate`.
 */
export function schemaForm(root, { label, draft, value, prefill = false, required = true }) {
  const source = h("textarea.code", { "aria-label": `${label} as JSON`, spellcheck: "false", rows: 4 });
  const fault = h("p.fault", { role: "alert", hidden: true });
  const element = h("div.stack", { oninput: keep });
  const toggle = button("", switchView, "quiet");
  // Undefined while the JSON is shown.
  let fields;

  function show(drawn) {
    fields = drawn;
    fault.hidden = true;
    fill(element, fields?.element ?? [source, fault]);
    toggle.textContent = fields ? "Edit as JSON" : "Back to the form";
  }

  const draw = (held, prefilled) =>
    field(root, { root, name: label, depth: 0, required, prefills: prefill, prefilled }, held);

  /** Undefined if the fields would lose or change any of it. */
  function fieldsHolding(held) {
    const drawn = draw(held, false);
    return same(drawn.read(), held) ? drawn : undefined;
  }

  function keep() {
    fault.hidden = true;
    drafts.set(draft, fields ? { value: fields.read() } : { source: source.value });
  }

  function switchView() {
    if (fields) {
      if (complain((each) => isHalfTyped(each) && faultAt(each))) return;
      source.value = pretty(fields.read()) ?? "";
      show();
      return keep();
    }
    try {
      const drawn =
        fieldsHolding(source.value.trim() ? readJson(source.value, label) : undefined) ??
        (!source.value.trim() && draw(undefined, false));
      if (!drawn)
        throw new Error("The form has no place for all of this, so it stays as JSON. It can be sent as it is.");
      show(drawn);
      keep();
    } catch ({ message }) {
      reveal(Object.assign(fault, { textContent: message, hidden: false }));
    }
  }

  /** Shows what `judge` finds at each field, and takes the person to the first. Gives an error if it found anything. */
  function complain(judge) {
    const all = [...withMembers(fields, [])];
    for (const [each, path] of all) each.complain(judge(each, path));
    const faulty = all.map(([each]) => each).filter((each) => !each.fault.hidden);
    if (!faulty.length) return undefined;
    (faulty[0].control ?? faulty[0].element.querySelector("input, select, textarea, button"))?.focus();
    faulty[0].fault.scrollIntoView({ block: "nearest" });
    return Object.assign(new Error(faulty.map((each) => each.fault.textContent).join(" ")), { isAtFields: true });
  }

  const saved = drafts.get(draft) ?? (value === undefined ? undefined : { value });
  source.value = saved?.source ?? pretty(saved?.value) ?? "";
  show(!saved ? draw(undefined, prefill) : saved.source === undefined ? fieldsHolding(saved.value) : undefined);

  return {
    element,
    toggle,
    /** What is entered, as text, whether or not it is valid. */
    entered: () => (fields ? JSON.stringify(fields.read()) : compact(source.value)),
    read() {
      const error = fields && complain(faultAt);
      if (error) throw error;
      return fields ? fields.read() : readJson(source.value, label);
    },
    /** Shows the service's refusal at the fields that it names. Gives the error that is left to show. */
    blame: (error) => (fields && complain((each, path) => faultIn(error.message, path, each.schema))) || error,
  };
}

function* withMembers(parent, path) {
  yield [parent, path];
  for (const [key, member] of parent.members()) yield* withMembers(member, [...path, key]);
}

const isUnfinished = ({ control }) => control?.validity.badInput;
const isHalfTyped = (each) => isUnfinished(each) || [each.read()].flat().some((held) => held instanceof Typed);

function faultAt(each) {
  return isUnfinished(each) ? "is not complete" : faultOf(each.read(), each.schema, each.required);
}

function compact(text) {
  try {
    return JSON.stringify(parse(text));
  } catch {
    return text;
  }
}
