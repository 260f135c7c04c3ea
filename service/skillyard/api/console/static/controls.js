// The control for a single value. Each gives its `control`, and a `read` that is undefined while that is blank.
import { h } from "./dom.js";
import { fromLocalTime, toLocalTime } from "./format.js";
import { jsonFault, parse, same } from "./json.js";
import { shown, Typed } from "./schema.js";

const PICKERS = new Map([
  ["date", { type: "date" }],
  ["time", { type: "time", toValue: (text) => (text.length === 5 ? `${text}:00` : text) }],
  ["date-time", { type: "datetime-local", toText: toLocalTime, toValue: fromLocalTime }],
]);
// In fields of these names Enter starts a new line, and in the others it sends the form.
const LONG_TEXT =
  /^code$|(^|[_ -])(body|comment|content|description|instructions|markdown|message|notes?|prompt|script|sql|text)$/i;

export function controlFor(schema, place, value) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices) return choiceControl(schema, place, value, choices);
  const made = (schema.type === "string" ? textControl : jsonControl)(schema, place, value);
  const { control } = made;
  if (schema.default != null) control.placeholder = shown(schema.default);
  // A control would change some values by merely holding them: a line ending, a time's zone, null or no text at all.
  const isBlank = value === null || value === "";
  let isAsGiven = isBlank || (schema.type === "string" && typeof value === "string" && control.value !== "");
  const { placeholder } = control;
  if (isBlank) Object.assign(control, { value: "", placeholder: JSON.stringify(value) });
  control.addEventListener("input", () => {
    isAsGiven = false;
    control.placeholder = placeholder;
  });
  return { control, read: () => (isAsGiven ? value : control.value === "" ? undefined : made.toValue(control.value)) };
}

function choiceControl(schema, { required }, value, choices) {
  const label = (choice, index) =>
    schema.titles?.[index] ?? (typeof choice === "boolean" ? (choice ? "Yes" : "No") : shown(choice));
  const unset = "default" in schema ? `Default: ${label(schema.default, choices.indexOf(schema.default))}` : "Not set";
  const options = choices.map((choice, index) =>
    h("option", { value: String(index), selected: same(choice, value) }, label(choice, index)),
  );
  const control = h("select", h("option", { value: "" }, required ? "Choose…" : unset), options);
  return { control, read: () => (control.value ? choices[control.value] : undefined) };
}

/** A line is a textarea too, since an input would drop the line breaks of pasted text. */
function textControl(schema, { name }, value) {
  const { type, toText = String, toValue = String } = PICKERS.get(schema.format) ?? {};
  const isLong =
    !schema.pattern && !schema.format && (LONG_TEXT.test(name) || schema.maxLength > 300 || schema.contentMediaType);
  const inputmode = { email: "email", uri: "url" }[schema.format];
  const control = type
    ? h("input", { type, step: type !== "date" && "any" })
    : h("textarea", { rows: isLong ? 2 : 1, "data-line": !isLong, inputmode });
  control.value = typeof value === "string" ? toText(value) : "";
  return { control, toValue };
}

/** Numbers too, since a number input would round a large integer. */
function jsonControl({ type }, _, value) {
  const control = ["integer", "number"].includes(type)
    ? h("input")
    : h("textarea.code", { rows: 1, placeholder: "JSON" });
  control.value = value?.$typed ?? JSON.stringify(value) ?? "";
  // To JSON 2.000 is two, and to much of the world it is two thousand.
  const isAmbiguous = (text) => type === "integer" && text.trim().endsWith(".000");
  const toValue = (text) => (jsonFault(text) || isAmbiguous(text) ? new Typed(text) : parse(text));
  return { control, toValue };
}
