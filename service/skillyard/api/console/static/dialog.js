// Dialogs. The browser keeps the focus inside one, and gives it back afterwards.
import { button, h } from "./dom.js";

export function showDialog(title, ...content) {
  const dialog = open(
    "dialog",
    title,
    h(
      "div.row",
      h("h2.grow", title),
      button("Close", () => dialog.close(), "quiet"),
    ),
    content,
  );
}

/** Whether the person goes on with something that cannot be taken back. The safe choice has the focus. */
export function confirmed(title, consequence, label) {
  const choices = h(
    "div.row",
    button("Keep it", () => dialog.close()),
    button(label, () => dialog.close("yes"), "danger"),
  );
  const dialog = open("dialog.brief", title, h("h2", title), h("p", consequence), choices);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function open(selector, title, ...content) {
  const dialog = h(selector, { "aria-label": title, onclose: () => dialog.remove() }, h("div.stack", content));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
