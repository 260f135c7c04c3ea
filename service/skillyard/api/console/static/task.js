// One task's page.
import { guarded } from "./actions.js";
import { attempts, json } from "./api.js";
import { composer } from "./composer.js";
import { curlButton } from "./curl.js";
import { confirmed } from "./dialog.js";
import { badge, button, empty, fill, folded, h, redrawn } from "./dom.js";
import { artifactFiles, download, fileList } from "./files.js";
import { fromNow, taskTitle, tokens, when } from "./format.js";
import { jsonView } from "./json.js";
import { cancelTask, deleteTask, exportTask, forkTask, getTask, runTask, taskEvents } from "./requests.js";
import { troubles } from "./tasks.js";
import { timeline } from "./timeline.js";

export async function taskView({ name: taskId, query, signal }) {
  const first = await json(getTask(taskId), signal);
  const { guard, outcome } = guarded();
  const tries = attempts();

  async function change(request) {
    const changed = await json({ ...request, key: tries.of(request).key });
    tries.done();
    live.refresh();
    dispatchEvent(new Event("recount"));
    return changed;
  }

  async function confirmCancel() {
    const consequence = "It cannot be started again, and a call that is cut short may be left unknown.";
    if (await confirmed("Cancel this task?", consequence, "Yes, cancel it")) await change(cancelTask(taskId));
  }

  async function confirmDelete() {
    if (!(await confirmed("Delete this task?", "Its log, calls and files go for good.", "Yes, delete it"))) return;
    await json(deleteTask(taskId));
    location.replace("#/tasks");
  }

  async function fork(stepId) {
    location.hash = `#/tasks/${(await change(forkTask(taskId, stepId))).task_id}`;
  }

  const run = button(
    "Run",
    guard(() => change(runTask(taskId))),
    "primary",
  );
  const cancel = button("Cancel task", guard(confirmCancel));
  const remove = button("Delete", guard(confirmDelete), "quiet");
  const save = button(
    "Export",
    guard(() => download(exportTask(taskId), `${taskId}.jsonl`)),
    "quiet",
  );
  const unstarted = empty("No steps yet", "Run lets the service's model work on it. A client can also step it.");
  const drawStatus = redrawn(h("span.row", { role: "status" }), (status, counts) => [badge(status), troubles(counts)]);
  const drawFacts = redrawn(h("span.facts.grow"), (usage) => [
    h("code", taskId),
    " · ",
    when(first.created_at),
    usage && ` · ${usage}`,
  ]);
  const bar = h("div.row.task-bar");
  const curl = curlButton(() => [getTask(taskId), taskEvents(taskId)]);
  const files = fileList();
  const message = composer(taskId, () => live.refresh());

  function onTask(task, lastStep) {
    const mayRetry = task.status === "failed" && lastStep?.additional_output.error?.retryable;
    run.textContent = mayRetry ? "Try again" : "Run";
    const isBusy = task.status === "running" || task.status === "waiting";
    const isIdle = task.status === "idle";
    const facts = drawFacts(tokens(task.usage), fromNow(task.created_at));
    fill(
      bar,
      drawStatus(task.status, task.call_counts),
      facts,
      curl,
      save,
      !isBusy && remove,
      (isIdle || mayRetry) && run,
      (isIdle || isBusy) && cancel,
    );
    unstarted.hidden = !isIdle;
    files.draw(artifactFiles(task));
    message.draw(task);
  }

  const onGone = () => fill(view, empty("This task has been deleted", h("a", { href: "#/tasks" }, "All tasks")));
  const sought = { stepId: query.get("step"), callId: query.get("call") };
  const live = timeline(taskId, signal, { onTask, onGone, onFork: fork, sought });
  onTask(first);
  unstarted.classList.add("unstarted");
  const title = taskTitle(first);
  const view = h(
    "div.stack.task",
    h("h1.prose", title),
    first.input.trim() && first.input.trim() !== title && folded("The whole text", () => h("p.prose", first.input)),
    Object.keys(first.additional_input).length > 0 &&
      folded("Additional input", () => jsonView(first.additional_input)),
    bar,
    outcome,
    unstarted,
    live.element,
    files.element,
    message.element,
  );
  return view;
}
