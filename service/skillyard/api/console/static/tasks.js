// The list of tasks.
import { json } from "./api.js";
import { addressOf, badge, empty, fill, h, redrawn, tabs, taskLink } from "./dom.js";
import { count, fromNow, taskTitle, tokens, when } from "./format.js";
import { filterForm, pagedList } from "./list.js";
import { newTaskForm } from "./new-task.js";
import { listTasks } from "./requests.js";

const PAGE = 25;
const STATUSES = ["", "running", "waiting", "idle", "completed", "failed", "cancelled"];

export async function tasksView({ query, signal }) {
  async function load({ status, q, before }) {
    const { tasks, has_more } = await json(listTasks({ status, q, before, limit: PAGE }), signal);
    return { items: tasks, before: has_more && tasks.at(-1).task_id };
  }

  function rowView({ task_id }) {
    const draw = redrawn(taskLink(task_id), taskRow);
    return (task) => draw(task, fromNow(task.created_at));
  }

  const list = pagedList({ path: "tasks", query, signal, load, rowView, nothing, keyOf: (task) => task.task_id });
  const statuses = h("div");
  const tab = (status) => [
    status || "all",
    addressOf("tasks", { status, q: query.get("q") }),
    status === (query.get("status") ?? ""),
  ];
  const drawTabs = () => fill(statuses, tabs("Status", STATUSES.map(tab)));
  const search = h("input", {
    type: "search",
    name: "q",
    "aria-label": "Search tasks",
    placeholder: "Search the tasks' text",
  });
  const filters = filterForm(query, search, list.reload);
  filters.addEventListener("input", drawTabs);
  await list.loaded;
  return h("div.stack", h("h1", "Tasks"), newTaskForm(), h("div.row.list-head", drawTabs(), filters), list.element);
}

/** A task completes even if its calls did not succeed, so its status alone would hide them. */
export const troubles = (counts) =>
  ["failed", "unknown", "undone"]
    .filter((status) => counts[status])
    .map((status) => badge(status, count(counts[status], `${status} call`)));

function taskRow(task) {
  const facts = [task.artifacts.length && count(task.artifacts.length, "file"), tokens(task.usage)];
  return h(
    "div.task-row",
    badge(task.status),
    h("bdi.one-line", taskTitle(task)),
    h("span.row.facts", troubles(task.call_counts), facts.filter(Boolean).join(" · ")),
    when(task.created_at),
  );
}

function nothing({ status, q }) {
  const calls = h("a", { href: addressOf("calls", { q }) }, "Search the calls");
  if (q)
    return empty(
      "No task has these words",
      "Only whole words of a task's text count. ",
      calls,
      " to look in arguments and errors.",
    );
  if (status) return empty(`No ${status} tasks`, "Tasks appear here as their status changes.");
  return empty(
    "No tasks yet",
    "Start one above, or ",
    h("a", { href: "#/skills" }, "try a skill"),
    ", which needs no model.",
  );
}
