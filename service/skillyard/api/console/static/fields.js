// The fields of a form, drawn from a JSON Schema and holding a value.
import { controlFor } from "./controls.js";
import { button, fill, h } from "./dom.js";
import { isObject } from "./json.js";
import { DEEPEST, plain, shown, Typed } from "./schema.js";

const KINDS = new Map(
  Object.entries({ string: "", boolean: "", integer: "whole number", "date-time": "in your time zone" }),
);
let fieldCount = 0;

/**
 * Gives an `element`, a `read` that is undefined when it is blank, its `members` by key, and a `complain` that shows a
 * fault. `place` has the `root` schema, the field's `name` and `depth`, and whether it is `required` or `prefilled`.
 */
export function field(given, place, held) {
  const { schema, nullable } = plain(given, place.root);
  const hasFields = schema.type === "object" && (schema.properties || schema.additionalProperties === false);
  const hasItems = schema.type === "array" && schema.items && !schema.prefixItems;
  const isDrawable = place.depth < DEEPEST && !schema.enum && !schema.anyOf && !schema.oneOf && !schema.allOf;
  const draw = isDrawable && hasFields ? objectField : isDrawable && hasItems ? listField : leafField;
  // The title behind a reference names a type, and several fields may have that type.
  const label = (place.depth > 0 && !place.isItem && given?.title) || place.name;
  const required = place.required && !nullable;
  const fault = h("p.fault", { id: `fault-${++fieldCount}`, role: "alert", hidden: true });
  const value = held === undefined && place.prefilled ? (schema.default ?? undefined) : held;
  const made = draw(schema, { ...place, label, required, fault }, value);
  function complain(text) {
    Object.assign(fault, { textContent: text ? `${label} ${text}.` : "", hidden: !text });
    if (made.control) made.control.ariaInvalid = text ? "true" : null;
  }
  made.element.addEventListener("input", () => complain(""));
  const read = place.required && nullable ? () => made.read() ?? null : made.read;
  return { members: () => [], ...made, read, schema, required, fault, complain };
}

function objectField(schema, place, value) {
  if (!place.required) {
    // Drawn only on request, which also ends a recursive schema.
    const { description, default: preset, ...items } = schema;
    const list = listField(
      { description, default: preset, items, maxItems: 1 },
      place,
      isObject(value) ? [value] : undefined,
    );
    return {
      element: list.element,
      read: () => list.read()?.[0],
      members: () => list.members()[0]?.[1].members() ?? [],
    };
  }
  const members = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const held = isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
    return [name, field(property, { ...place, depth: place.depth + 1, name, required, isItem: false }, held)];
  });
  const fields = h(
    "div.stack",
    members.length ? members.map(([, { element }]) => element) : h("p.muted", "Nothing to fill in."),
  );
  const values = () => members.map(([name, { read }]) => [name, read()]).filter(([, each]) => each !== undefined);
  return {
    element:
      place.depth && !place.isItem ? group(schema, place, fields) : fill(fields, [...fields.children], place.fault),
    read: () => Object.fromEntries(values()),
    members: () => members,
  };
}

function listField(schema, place, value) {
  const items = new Set();
  const list = h("div.stack");
  const add = button(`Add ${schema.maxItems === 1 ? "" : "to "}${place.label}`, addAndFocus, "quiet.add");
  const mayBeEmpty = place.required || value?.length === 0 || (place.prefills && schema.default != null);
  const preset = !mayBeEmpty && schema.default != null && h("p.hint", `Default: ${shown(schema.default)}`);

  function draw() {
    fill(list, items.size ? [...items].map(({ row }) => row) : preset, !(items.size >= schema.maxItems) && add);
    list.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function addItem(held, prefilled) {
    const item = field(
      schema.items,
      { ...place, name: place.label, depth: place.depth + 1, required: true, isItem: true, prefilled },
      held,
    );
    const remove = () => {
      items.delete(item);
      draw();
      add.focus();
    };
    item.row = h("div.item", item.element, button("Remove", remove, "quiet"));
    items.add(item);
    return item.row;
  }

  function addAndFocus() {
    const row = addItem(undefined, place.prefills);
    draw();
    row.querySelector("input, select, textarea, button").focus();
  }

  for (const held of Array.isArray(value) ? value : []) addItem(held, false);
  draw();
  const valueOf = ({ read }) => (read() === undefined ? new Typed("") : read());
  return {
    element: group(schema, place, list),
    read: () => (items.size || mayBeEmpty ? [...items].map(valueOf) : undefined),
    members: () => [...[...items].entries()],
  };
}

function group(schema, place, content) {
  const hint = schema.description && h("p.hint", schema.description);
  return h("fieldset.group", h("legend", caption({}, place)), hint, content, place.fault);
}

function caption(schema, { label, required, depth }) {
  const kind = schema.enum ? "" : (KINDS.get(schema.format ?? schema.type) ?? schema.format ?? schema.type);
  const notes = [kind, required && depth > 0 && "required"].flat().filter(Boolean).join(", ");
  return [h("span.name", label), " ", h("span.hint", notes)];
}

function leafField(schema, place, value) {
  const { control, read } = controlFor(schema, place, value);
  Object.assign(control, { id: `field-${++fieldCount}`, required: place.required });
  // A picker has no placeholder to show its default in.
  const preset = control.matches("input[type]") && schema.default != null && `Default: ${shown(schema.default)}`;
  const about = [schema.description, preset].filter(Boolean).join(" ");
  const hint = about && h("p.hint", { id: `${control.id}-hint` }, about);
  control.setAttribute("aria-describedby", `${place.fault.id} ${control.id}-hint`);
  if (place.isItem) control.ariaLabel = place.label;
  const label = !place.isItem && h("label", { for: control.id }, caption(schema, place));
  return { element: h("div.field", label, control, place.fault, hint), control, read };
}
