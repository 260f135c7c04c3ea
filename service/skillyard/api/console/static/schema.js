// Reading a JSON Schema for a form: what a field is, and what is wrong with its value, in a person's words.
import { count } from "./format.js";
import { isObject, jsonFault, same } from "./json.js";

export const DEEPEST = 8;

/** Text that is no value yet, such as half a number. A draft holds it as it was typed. */
export class Typed {
  constructor(text) {
    this.$typed = text;
  }
}

/** The schema without its local reference, and without its "or null". */
export function plain(given, root, hops = 0) {
  const { $ref, ...schema } = isObject(given) ? given : {};
  if ($ref?.startsWith("#") && hops < DEEPEST) {
    const steps = $ref
      .split("/")
      .slice(1)
      .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    return plain({ ...steps.reduce((node, step) => node?.[step], root), ...schema }, root, hops + 1);
  }
  const { anyOf, oneOf, ...rest } = schema;
  const options = anyOf ?? oneOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ type })) : []);
  const others = options.filter((option) => option.type !== "null");
  if (options.length === 2 && others.length === 1) {
    return { schema: plain({ ...rest, ...others[0] }, root, hops + 1).schema, nullable: true };
  }
  if (options.length && options.every((option) => option.const !== undefined)) {
    return {
      schema: { ...rest, enum: options.map((option) => option.const), titles: options.map(({ title }) => title) },
    };
  }
  return { schema: "const" in schema ? { ...schema, enum: [schema.const] } : schema };
}

export const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The end of a sentence that begins with the field's label. Rules that are not here are left to the service. */
export function faultOf(value, schema, required) {
  if (value === undefined || (value instanceof Typed && !value.$typed)) return required && "is required";
  if (value === null || schema.enum) return false;
  if (schema.type === "integer" || schema.type === "number") return numberFault(value, schema);
  if (value instanceof Typed) return jsonFault(value.$typed);
  if (typeof value === "string") return textFault(value, schema);
  return Array.isArray(value) && listFault(value, schema);
}

function numberFault(value, { type, minimum, maximum, exclusiveMinimum, exclusiveMaximum }) {
  const number = JSON.isRawJSON(value) ? Number(value.rawJSON) : value;
  if (type === "integer" && !Number.isInteger(number)) return "must be a whole number, such as 12";
  if (typeof number !== "number") return "must be a number, such as 12 or -0.5";
  // A bound that is too large for a double is not a number here, and is left to the service.
  const breaks = (bound, test) => typeof bound === "number" && test(bound);
  if (breaks(minimum, (bound) => number < bound)) return `must be at least ${minimum}`;
  if (breaks(maximum, (bound) => number > bound)) return `must be at most ${maximum}`;
  if (breaks(exclusiveMinimum, (bound) => number <= bound)) return `must be more than ${exclusiveMinimum}`;
  return breaks(exclusiveMaximum, (bound) => number >= bound) && `must be less than ${exclusiveMaximum}`;
}

function textFault(text, schema) {
  const { length } = [...text];
  if (length < schema.minLength) return `must have at least ${count(schema.minLength, "character")}`;
  if (typeof schema.maxLength === "number" && length > schema.maxLength)
    return `may have at most ${count(schema.maxLength, "character")}`;
  return !matches(text, schema.pattern) && formFault(schema);
}

function matches(text, pattern) {
  try {
    return !pattern || new RegExp(pattern, "u").test(text);
  } catch {
    // Not every dialect is JavaScript's.
    return true;
  }
}

function formFault({ examples }) {
  return `is not written in the expected way${examples?.length ? `, such as ${shown(examples[0])}` : ""}`;
}

function listFault(items, { minItems, uniqueItems }) {
  if (items.length < minItems) return `needs at least ${count(minItems, "item")}`;
  const repeats = (item, at) => items.slice(0, at).some((other) => same(item, other));
  return uniqueItems && items.some(repeats) && "may not have the same item twice";
}

/** What the service's refusal says of the field at `path`. It spells each fault as "tags[0]: expected X, got Y." */
export function faultIn(message, path, schema) {
  const spelt = path.map((step) => (/^[\p{L}_][\p{L}\d_]*$/u.test(step) ? `.${step}` : `[${JSON.stringify(step)}]`));
  const place = spelt.join("").replace(/^\./, "") || "value";
  const expected = message.split(` ${place}: expected `)[1]?.split(", got ")[0];
  return expected && (expected.startsWith("text that matches") ? formFault(schema) : `must be ${expected}`);
}
