// Starting a task: create it, upload its files, run it.
import { guarded, submitButton } from "./actions.js";
import { attempts, json } from "./api.js";
import { curlButton } from "./curl.js";
import { button, fill, h } from "./dom.js";
import { drafts, kept } from "./drafts.js";
import { size } from "./format.js";
import { createTask, deleteTask, runTask, uploadFile } from "./requests.js";

const DRAFT = "new task";
// By the name that each will have in the task. Files cannot be stored with a draft, so a reload asks first.
const files = new Map();
addEventListener("signedout", () => files.clear());
addEventListener("beforeunload", (event) => files.size && event.preventDefault());

export function newTaskForm() {
  const text = kept(
    DRAFT,
    h("textarea", { rows: 2, required: true, "aria-label": "New task", placeholder: "What should the model do?" }),
  );
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const chips = h("div.row");
  const { guard, outcome } = guarded();
  const tries = attempts(`${DRAFT}:attempt`);

  function attach(chosen) {
    for (const file of chosen) files.set(freeName(file.name), file);
    picker.value = "";
    const chip = ([name, file]) => {
      const remove = h(
        "button.quiet",
        { type: "button", "aria-label": `Remove ${name}`, onclick: () => detach(name) },
        "×",
      );
      return h(
        "span.chip",
        h("bdi", name),
        h("span.muted", size(file.size), name !== file.name && ", renamed"),
        remove,
      );
    };
    fill(chips, [...files].map(chip));
  }

  function detach(name) {
    files.delete(name);
    attach([]);
    text.focus();
  }

  function drop(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    attach(event.dataTransfer.files);
  }

  /** Trying again after a lost reply carries on with the same task. */
  async function start() {
    const [input, chosen] = [text.value, named()];
    const attempt = tries.of(
      input,
      chosen.map((file) => [file.name, file.size, file.lastModified]),
    );
    const { task_id: taskId } = await json({ ...createTask(input), key: attempt.key });
    for (const file of chosen.slice(attempt.uploaded)) {
      await json(uploadFile(taskId, file)).catch((error) => giveUp(taskId, file, error));
      tries.note({ uploaded: (attempt.uploaded ?? 0) + 1 });
    }
    await json({ ...runTask(taskId), key: attempt.key });
    tries.done();
    if (text.value === input) drafts.delete(DRAFT);
    for (const file of chosen) files.delete(file.name);
    location.hash = `#/tasks/${taskId}`;
  }

  /** A task that lacks one of its files is of no use, and nothing has run in it yet. */
  async function giveUp(taskId, file, error) {
    const isDeleted = await json(deleteTask(taskId)).then(
      () => true,
      () => false,
    );
    if (isDeleted) tries.done();
    // A server that refuses a large body may close the connection before the browser reads why.
    const cause = error.status ? error.message : "The connection broke, or the file is larger than the service takes.";
    throw new Error(`${file.name} could not be uploaded, so the task was not started. ${cause}`);
  }

  attach([]);
  const uploads = () => named().map((file) => uploadFile("TASK_ID", file));
  const requests = () => [createTask(text.value), ...uploads(), runTask("TASK_ID")];
  return h(
    "form.card.stack",
    { onsubmit: guard(start), ondrop: drop, ondragover: (event) => event.preventDefault() },
    text,
    chips,
    h(
      "div.row",
      submitButton("Start task"),
      button("Attach files", () => picker.click()),
      picker,
      h("span.grow"),
      curlButton(requests, "TASK_ID is the task_id in the first reply."),
    ),
    outcome,
  );
}

const named = () =>
  [...files].map(([name, file]) => new File([file], name, { type: file.type, lastModified: file.lastModified }));

/** A second notes.txt becomes notes (2).txt, since it would take the first one's place in the task. */
function freeName(wanted) {
  let name = wanted;
  for (let number = 2; files.has(name); number++) name = wanted.replace(/(?<=.)(\.[^.]*)?$/, ` (${number})$1`);
  return name;
}
