// Buttons and forms that do something: one at a time, with the failure shown beside them.
import { errorBox, fill, h, reveal } from "./dom.js";

/** `guard(work)` gives an event handler. While one runs, the others of the same guard do nothing. */
export function guarded() {
  const outcome = h("div.outcome");
  let isBusy = false;
  const guard = (work) => async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const control = event.submitter ?? event.currentTarget;
    isBusy = true;
    control.ariaBusy = "true";
    fill(outcome);
    try {
      await work();
    } catch (error) {
      if (error.name !== "AbortError" && !error.isAtFields) reveal(fill(outcome, errorBox(error)));
    } finally {
      isBusy = false;
      control.ariaBusy = null;
    }
  };
  return { guard, outcome };
}

export const submitButton = (label) => h("button.primary", { type: "submit" }, label);

/** The service may answer between the two clicks of a double click, or while a key is held. Only the first counts. */
export function watchInput() {
  addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && drop(event), true);
  addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && onEnter(event), true);
}

function drop(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Enter sends a form from a field of one line, unless the form is `data-deliberate`. With Ctrl it does so from any. */
function onEnter(event) {
  const { target, shiftKey } = event;
  const isForced = event.ctrlKey || event.metaKey;
  const isLine =
    target.matches("input, select") || (target.matches("[data-line]") && !shiftKey && !target.value.includes("\n"));
  if (!isForced && !isLine && target.matches("textarea")) return;
  if (event.repeat) return drop(event);
  if (!target.form || !target.matches("input, textarea, select") || (!isForced && target.matches("select"))) return;
  drop(event);
  if (isForced || !target.form.matches("[data-deliberate]"))
    target.form.requestSubmit(target.form.querySelector("[type=submit]"));
}
