// What a person has typed and not yet sent. It outlasts Back and a reload, but not the tab or the key.
import { parse } from "./json.js";

const PREFIX = "skillyard.draft.";
const memory = new Map();
addEventListener("signedout", () => memory.clear());

export const drafts = {
  get: (name) => memory.get(name) ?? parse(sessionStorage.getItem(PREFIX + name) ?? "null") ?? undefined,
  set(name, value) {
    memory.set(name, value);
    try {
      sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    } catch {
      // Too large to store. An older draft must not come back in its place.
      sessionStorage.removeItem(PREFIX + name);
    }
  },
  delete(name) {
    memory.delete(name);
    sessionStorage.removeItem(PREFIX + name);
  },
};

/** Keeps the control's text as the draft of that name. */
export function kept(name, control) {
  control.value = drafts.get(name) ?? control.value;
  control.addEventListener("input", () => drafts.set(name, control.value));
  return control;
}
