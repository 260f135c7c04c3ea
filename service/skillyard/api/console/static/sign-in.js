// Asking for an API key, once the service has refused a request.
import { guarded, submitButton } from "./actions.js";
import { apiKey, json } from "./api.js";
import { h } from "./dom.js";
import { listTasks } from "./requests.js";

export function signInView(message, onSignedIn) {
  const key = h("input", { type: "password", id: "key", required: true, autocomplete: "current-password" });
  const { guard, outcome } = guarded();

  async function signIn() {
    if (!/^[ -~]+$/.test(key.value.trim())) throw new Error("That is not a key: it has characters that no key has.");
    apiKey.set(key.value.trim());
    try {
      await json(listTasks({ limit: 1 }));
    } catch (error) {
      apiKey.forget();
      throw error;
    }
    onSignedIn();
  }

  return h(
    "form.card.stack.sign-in",
    { onsubmit: guard(signIn) },
    h("h1", "Sign in"),
    h("p.muted", message),
    h("div.field", h("label", { for: "key" }, "API key"), key),
    submitButton("Sign in"),
    outcome,
    h(
      "p.hint",
      "It is kept in this tab only. To make one, run ",
      h("code", "skillyard keys create NAME"),
      " on the server.",
    ),
  );
}
