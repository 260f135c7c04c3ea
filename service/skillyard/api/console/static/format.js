// Numbers, times and tasks in words.
import { h } from "./dom.js";

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

export function duration(ms) {
  if (ms < 999.5) return `${Math.max(ms, 0).toFixed(ms < 10 ? 1 : 0)}\u00a0ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)}\u00a0s`;
  const seconds = Math.floor(ms / 1000);
  const parts = [
    [seconds / 3600, "h"],
    [(seconds / 60) % 60, "min"],
    [seconds % 60, "s"],
  ];
  return parts
    .filter(([amount]) => amount >= 1)
    .slice(0, 2)
    .map(([amount, unit]) => `${Math.floor(amount)} ${unit}`)
    .join(" ");
}

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}

export function tokens(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return "";
  return `${usage.input_tokens.toLocaleString()} tokens in, ${usage.output_tokens.toLocaleString()} out`;
}

export function fromNow(time) {
  const ahead = Date.parse(time) - Date.now();
  const [unit, length] = UNITS.find(([, length]) => Math.abs(ahead) >= length) ?? [];
  if (!unit) return ahead > 1000 ? "within a minute" : "just now";
  return relative.format(Math.round(ahead / length), unit);
}

export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, fromNow(time));

/** The time of day, with the date unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: time, title: date.toString() }, text);
}

/** An ISO time as a datetime-local input holds it, or "" if it is none. */
export function toLocalTime(time) {
  const date = new Date(time);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** The other way, with the browser's offset from UTC at that time. */
export function fromLocalTime(text) {
  const minutes = -new Date(text).getTimezoneOffset();
  const offset = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${text.length === 16 ? `${text}:00` : text}${minutes < 0 ? "-" : "+"}${offset}`;
}

export function taskTitle({ input, additional_input: { calls, model_output } }) {
  if (input.trim()) return clip(input.trim(), 200);
  if (calls?.length) return clip(`Call ${[...new Set(calls.map((call) => call.name))].join(", ")}`, 200);
  return model_output == null ? "A task with no text" : "The calls in a model's reply";
}
