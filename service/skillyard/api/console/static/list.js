// A list whose filters and page are kept in the address.
import { addressOf, errorBox, fill, h, redrawn } from "./dom.js";
import { fromLocalTime, toLocalTime } from "./format.js";
import { poll } from "./timing.js";

const TYPING_MS = 200;

/** Each control's name is a parameter of `query`, which changes as the person types. */
export function filterForm(query, controls, onChange) {
  const onsubmit = (event) => event.preventDefault();
  const form = h("form.filters", { role: "search", oninput, onsubmit }, controls);
  const isTime = (control) => control.type === "datetime-local";
  let timer;
  for (const control of form.querySelectorAll("[name]"))
    control.value = (isTime(control) ? toLocalTime : String)(query.get(control.name) ?? "");

  function oninput({ target }) {
    query.set(target.name, isTime(target) && target.value ? fromLocalTime(target.value) : target.value.trim());
    query.delete("before");
    query.delete("limit");
    history.replaceState(history.state, "", addressOf(location.hash.slice(2).split("?")[0], query));
    clearTimeout(timer);
    timer = setTimeout(onChange, TYPING_MS);
  }

  return form;
}

/**
 * `load(parameters)` gives {items, before}, where `before` leads to the next page if there is one. `rowView(item)`
 * gives a function that draws that item as it changes, and `nothing(parameters)` stands in for an empty list.
 */
export function pagedList({ path, query, signal, load, keyOf, rowView, nothing }) {
  const list = h("div.list");
  const problem = h("div");
  const pager = h("nav.row.pager", { "aria-label": "Pages" });
  const link = (label, before) => h("a", { href: addressOf(path, { ...Object.fromEntries(query), before }) }, label);
  const drawPager = redrawn(pager, (_, next) => [
    query.get("before") && link("← Newest"),
    h("span.grow"),
    next && link("Older →", next),
  ]);
  let rows = new Map();

  async function draw() {
    const asked = String(query);
    const { items, before } = await load(Object.fromEntries(query));
    if (asked !== String(query)) return;
    rows = new Map(items.map((item) => [keyOf(item), rows.get(keyOf(item)) ?? rowView(item)]));
    fill(problem);
    fill(list, items.length ? items.map((item) => rows.get(keyOf(item))(item)) : nothing(Object.fromEntries(query)));
    drawPager(asked, before);
  }

  function onError(error) {
    fill(problem, errorBox(error));
    // The rows on show belong to other filters than those that were refused.
    if (error.status === 422) for (const part of [list, drawPager("")]) fill(part);
  }

  return { element: [problem, list, pager], ...poll(5000, signal, draw, onError) };
}
