// Requests as curl commands for a POSIX shell. The key is never in them: they read it from $KEY.
import { apiKey, sent, url } from "./api.js";
import { showDialog } from "./dialog.js";
import { button, errorBox, h } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curl({ method, path, body, file, accept, prefer }) {
  const words = [
    `curl${accept ? " -N" : ""}${method ? ` -X ${method}` : ""} ${quoted(url(path))}`,
    apiKey.get() && '-H "Authorization: Bearer $KEY"',
    accept && `-H ${quoted(`Accept: ${accept}`)}`,
    prefer && `-H ${quoted(`Prefer: ${prefer}`)}`,
    body && "-H 'Content-Type: application/json'",
    body && `-d ${quoted(JSON.stringify(body))}`,
    file && `-F ${quoted(`file=@"${file.name.replace(/["\\]/g, "\\$&")}"`)}`,
  ];
  return words.filter(Boolean).join(" \\\n  ");
}

/** `requests` is called on each click, so the commands hold what is in the form just then. */
export function curlButton(requests, hint) {
  async function show() {
    try {
      showCommands("As curl", [await requests()].flat(), hint);
    } catch (error) {
      if (!error.isAtFields) showDialog("As curl", errorBox(error));
    }
  }
  return button("Copy as curl", show, "quiet");
}

export const showSent = () => showCommands("Latest requests", sent, "What the console has sent, newest first.");

function showCommands(title, requests, hint) {
  const hints = [hint, apiKey.get() && "Set KEY to your API key first."].filter(Boolean).join(" ");
  showDialog(
    title,
    hints && h("p.muted", hints),
    requests.map((request) => commandView(curl(request))),
  );
}

function commandView(command) {
  const text = h("pre", command);
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(command);
      copy.textContent = "Copied";
    } catch {
      // Pages on plain HTTP have no clipboard.
      getSelection().selectAllChildren(text);
      copy.textContent = "Selected";
    }
  });
  return h("div.command", text, copy);
}
