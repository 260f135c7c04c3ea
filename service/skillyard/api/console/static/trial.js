// Running a batch as a task of its own, and watching it in place.
import { attempts } from "./api.js";
import { fill, h, reveal, taskLink } from "./dom.js";
import { drafts } from "./drafts.js";
import { runCalls } from "./requests.js";
import { begin } from "./stream.js";
import { timeline } from "./timeline.js";

/**
 * The latest run is kept under `name`, and is marked once `entered()` no longer gives what it ran with. Each button that
 * is passed to `holds` waits while that run is unfinished. `onStep` gets each step that the person is waiting for.
 */
export function trial({ name, signal, entered, onStep }) {
  const element = h("section.stack.trial");
  const stale = h("p.notice", { role: "status", hidden: true }, "The input has changed since this run.");
  const tries = attempts(`${name}:attempt`);
  let latest;
  let watching;
  let control;
  let isUnfinished = false;

  function draw() {
    stale.hidden = !latest || latest.input === entered();
    element.classList.toggle("stale", !stale.hidden);
    if (control) control.ariaDisabled = isUnfinished ? "true" : null;
  }

  function watch(run, isAwaited) {
    let shownStep;
    function onTask({ status }, step) {
      isUnfinished = status === "running" || status === "waiting";
      draw();
      if (!isAwaited || !stale.hidden || step?.status !== "completed" || step.step_id === shownStep) return;
      shownStep = step.step_id;
      reveal(element);
      onStep?.(step);
    }
    [latest, watching, isUnfinished] = [run, new AbortController(), true];
    const options = { openCalls: true, onTask, onGone: () => clear(true) };
    const live = timeline(run.taskId, AbortSignal.any([signal, watching.signal]), options);
    fill(element, h("div.row", h("h2.grow", "Latest run"), taskLink(run.taskId, "Open its task")), stale, live.element);
    draw();
  }

  /** An unfinished run stays, since it still has effects to show. */
  function clear(isGone) {
    if (isUnfinished && !isGone) return;
    watching?.abort();
    [latest, isUnfinished] = [undefined, false];
    drafts.delete(`${name}:run`);
    fill(element);
    draw();
  }

  async function run(readBatch) {
    if (isUnfinished) return reveal(element);
    clear();
    const [batch, input] = [readBatch(), entered()];
    const taskId = await begin({ ...runCalls(batch), key: tries.of(batch).key });
    tries.done();
    drafts.set(`${name}:run`, { taskId, input });
    watch({ taskId, input }, true);
    reveal(element);
  }

  if (drafts.get(`${name}:run`)) watch(drafts.get(`${name}:run`), false);
  return {
    element,
    run,
    clear,
    draw,
    holds(button) {
      control = button;
      draw();
      return button;
    },
  };
}
