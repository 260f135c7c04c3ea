// Keeping a person's place among the controls while the page changes around them.

const CONTROLS = "a, button, input, select, summary, textarea";

const isUsable = (element) => element.checkVisibility() && !element.matches(":disabled");

/** Give any element the focus, without scrolling. A row that opens takes it at its summary. */
export function focusOn(element) {
  const target = element.querySelector(":scope > summary") ?? element;
  target.focus({ preventScroll: true });
  // Only if need be, since this would take a scrolling box out of Tab's reach.
  if (target !== document.activeElement) Object.assign(target, { tabIndex: -1 }).focus({ preventScroll: true });
}

/** A link whose address changes with the time has a `data-key`. */
const nameOf = (control) =>
  control.dataset.key ??
  control.getAttribute("href") ??
  control.ariaLabel ??
  (control.labels?.[0] ?? control).textContent;

/** Gives a function that finds the focused control's like in `root`, once that has been drawn again. */
export function bookmark(root, kinds = CONTROLS) {
  const focused = document.activeElement;
  if (!root.contains(focused) || !focused.matches(kinds)) return undefined;
  const name = nameOf(focused);
  const alike = () => [...root.querySelectorAll(kinds)].filter((control) => nameOf(control) === name);
  const at = alike().indexOf(focused);
  return () => alike()[at] ?? alike()[0];
}

/** When the focused element goes, the focus passes to what stands in its place, or else to what held it. */
export function watchFocus() {
  let trail = [];
  addEventListener("focusin", (event) => {
    if (!event.target.closest("dialog")) trail = event.composedPath().filter((node) => node instanceof Element);
  });
  new MutationObserver((changes) => {
    const [[lost, ...holders], focused] = [trail, document.activeElement];
    if (!lost || (focused !== document.body && isUsable(focused))) return;
    const removal = changes.find(({ removedNodes }) => [...removedNodes].some((node) => node.contains(lost)));
    if (isUsable(lost)) return removal && focusOn(lost);
    const before = removal?.previousSibling;
    const neighbour = before ? (before.nextElementSibling ?? before) : removal?.target.firstElementChild;
    // Never another button, which a key that was meant for the last one would press.
    const heirs = [neighbour, ...holders].filter((each) => each instanceof Element && !each.matches("button"));
    focusOn(heirs.find(isUsable));
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] });
}
