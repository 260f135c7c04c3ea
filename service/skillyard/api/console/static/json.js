// JSON as it really is: no integer is rounded, and no character can hide.
import { button, fill, h } from "./dom.js";

const SHOWN_CHARACTERS = 10_000;
const INVISIBLE = /([[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]--[ ]])/v;
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const STRING_OR_BRACE = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}]/g;

/** Numbers too large for a double are kept as their source text, which JSON.stringify writes back unchanged. */
export function parse(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(source) : value,
  );
}

/** What is wrong with JSON that a person wrote, as the end of a sentence. JSON.parse would drop a repeated key. */
export function jsonFault(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    return `must be JSON, with any text in double quotes. ${error.message}`;
  }
  const objects = [];
  for (const [token, string, colon] of text.matchAll(STRING_OR_BRACE)) {
    if (token === "{") objects.push(new Set());
    if (token === "}") objects.pop();
    if (!colon) continue;
    const key = JSON.parse(string);
    if (objects.at(-1).has(key)) return `may have the key ${string} only once`;
    objects.at(-1).add(key);
  }
}

export function readJson(text, name) {
  const fault = jsonFault(text);
  if (fault) throw new Error(`${name} ${fault}.`);
  return parse(text);
}

export const pretty = (value) => JSON.stringify(value, null, 2);

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

/** Whether two values are the same JSON, whatever the order of their keys. */
export function same(one, other) {
  const sorted = (_, value) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return JSON.stringify(one, sorted) === JSON.stringify(other, sorted);
}

/** Text with each invisible or direction-changing character spelt out as its escape. */
export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`;
  const spelt = (character) => h("mark", { title: "An invisible character" }, character.split("").map(escape));
  return text.split(INVISIBLE).map((part, index) => (index % 2 && part !== "\n" ? spelt(part) : part));
}

/** The whole value, however long: what a person approves. */
export function exactJson(value) {
  const token = (text) => h(text.endsWith(":") ? "bdi.key" : "bdi.string", { dir: "ltr" }, withLineBreaks(text));
  const parts = pretty(value).split(TOKEN);
  return h(
    "pre.json",
    parts.map((part, index) => (index % 2 ? token(part) : part)),
  );
}

/** A value, of which only the start is drawn until the rest is asked for. */
export function jsonView(value) {
  const text = pretty(value);
  if (text.length <= SHOWN_CHARACTERS) return exactJson(value);
  const showAll = () => fill(view, h("pre.json", visible(text)));
  const view = h(
    "div",
    h("pre.json", visible(text.slice(0, SHOWN_CHARACTERS)), "…"),
    button(`Show all ${text.length.toLocaleString()} characters`, showAll, "quiet"),
  );
  return view;
}

function withLineBreaks(text) {
  return text.split(/(\\\\|\\n)/).map((part) => (part === "\\n" ? h("span.newline", part) : visible(part)));
}
