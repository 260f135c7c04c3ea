// Building the page. Strings only ever become text nodes and attribute values, never HTML.
import { bookmark, focusOn } from "./focus.js";
import { withQuery } from "./requests.js";

/** h("a.row.wide", {href, onclick}, "text", child, [more]). Absent and false values are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Make these the element's children. Those already in place are not moved, so they keep their focus and selection. */
export function fill(element, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const kept = new Set(wanted);
  for (const child of [...element.childNodes]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child instanceof Node ? child : document.createTextNode(child), next);
  }
  return element;
}

/** An element that is drawn again only when what it shows has changed. */
export function redrawn(element, draw) {
  let drawn;
  return (...values) => {
    const shown = JSON.stringify(values);
    if (shown === drawn) return element;
    const focused = bookmark(element);
    fill(element, draw(...values));
    focused?.()?.focus({ preventScroll: true });
    drawn = shown;
    return element;
  };
}

export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const badge = (status, label = status) => h("span.badge", { "data-status": status }, label);

export const labelled = (label, ...content) => h("div.labelled", h("span.caption", label), content);

/** The console's own address for a view. `parameters` is an object or a URLSearchParams. */
export const addressOf = (path, parameters) =>
  withQuery(`#/${path}`, parameters instanceof URLSearchParams ? Object.fromEntries(parameters) : parameters);

/** With a `call`, as a search gives it, the link leads to that call. */
export const taskLink = (taskId, content, call) =>
  h("a", { href: addressOf(`tasks/${encodeURIComponent(taskId)}`, { step: call?.step_id, call: call?.id }) }, content);

/** Each choice is [label, address, whether it is the current one]. */
export const tabs = (name, choices) =>
  h(
    "nav.tabs",
    { "aria-label": name },
    choices.map(([label, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, label)),
  );

/** Bring a result or an error into view, and give it the focus. */
export function reveal(element) {
  focusOn(element);
  element.scrollIntoView({ block: "nearest" });
}

/** A button that has `show` add rows to `list`, and takes the person to the first of them. */
export function moreButton(list, show) {
  function onclick() {
    const known = new Set(list.children);
    show();
    reveal([...list.children].find((row) => !known.has(row)));
  }
  return button("", onclick, "quiet");
}

export function errorBox(error) {
  return h("div.error", { role: "alert" }, error.code && h("code", error.code), h("span.prose", error.message));
}

/** A disclosure whose content is made when it is first opened. */
export function folded(summary, content) {
  const details = h("details.folded", h("summary", summary));
  details.addEventListener("toggle", () => details.append(h("div.stack", content())), { once: true });
  return details;
}
