// A task, live: its steps and its open questions.
import { json } from "./api.js";
import { settle } from "./decision.js";
import { errorBox, fill, h, moreButton, reveal } from "./dom.js";
import { focusOn } from "./focus.js";
import { Log } from "./log.js";
import { questionCard } from "./question.js";
import { getTask } from "./requests.js";
import { stepView } from "./step.js";
import { follow } from "./stream.js";
import { poll } from "./timing.js";

const STEPS = 40;
const DRAW_MS = 60;
const TICK_MS = 250;
const CHANGES_TASK = /^(step\.|task\.|interaction\.|artifact\.|call\.resolved)/;

/**
 * Steps come from the log; status, usage, files and open questions from the task. `onTask` gets it and its last step,
 * and `onGone` hears of its deletion. `sought` is the {stepId, callId} of a call to open. The rest is for `stepView`.
 */
export function timeline(taskId, signal, { onTask, onGone, ...options }) {
  const log = new Log();
  const steps = h("ol.steps");
  const questions = h("div.stack");
  const problem = h("div");
  const connection = h("p.notice", { role: "status", hidden: true }, "The connection dropped. Reconnecting…");
  const earlier = moreButton(steps, showEarlier);
  const earlierItem = h("li", earlier);
  const stepViews = new Map();
  const cards = new Map();
  let shownSteps = STEPS;
  let timer;
  let isDue = false;
  let isSeeking = Boolean(options.sought?.callId);

  function showEarlier() {
    shownSteps += 2 * STEPS;
    draw();
  }

  function drawStep(step) {
    if (!stepViews.has(step)) stepViews.set(step, stepView(step, { taskId, ...options }));
    return stepViews.get(step)();
  }

  function draw() {
    clearTimeout(timer);
    timer = undefined;
    const soughtAt = isSeeking ? log.steps.findIndex((step) => step.data.step_id === options.sought.stepId) : -1;
    if (soughtAt >= 0) shownSteps = Math.max(shownSteps, log.steps.length - soughtAt);
    const hidden = Math.max(log.steps.length - shownSteps, 0);
    earlier.textContent = `Show earlier steps (${hidden.toLocaleString()})`;
    keepingEnd(() => fill(steps, hidden > 0 && earlierItem, log.steps.slice(hidden).map(drawStep)));
    const found = isSeeking && steps.isConnected && steps.querySelector(".sought > summary");
    if (found) {
      isSeeking = false;
      found.parentElement.scrollIntoView({ block: "center" });
      reveal(found);
    }
    if (log.steps.length && !log.steps.at(-1).end && !signal.aborted) timer = setTimeout(draw, TICK_MS);
  }

  /** A card goes once its decision stands with its call, unless it has something to tell the person who used it. */
  function drawQuestions(open) {
    const before = [...questions.children];
    for (const asked of open) {
      const id = asked.interaction_id;
      if (asked.kind !== "client" && !cards.has(id)) cards.set(id, questionCard(taskId, asked));
    }
    for (const [id, card] of cards) card.learn(log.verdicts.get(id));
    const shown = [...cards]
      .filter(([id, card]) => !(log.verdicts.has(id) && card.isSpent()))
      .map(([, card]) => card.element);
    const gone = before.filter((card) => !shown.includes(card));
    const hadFocus = gone.some((card) => card.contains(document.activeElement));
    if (gone.length) settle(questions);
    keepingEnd(() => fill(questions, shown));
    if (hadFocus) focusOn(shown[0] ?? steps.lastElementChild ?? element);
    if (gone.length || shown.length > before.length) dispatchEvent(new Event("recount"));
  }

  async function loadTask() {
    const task = await json(getTask(taskId), signal);
    fill(problem);
    draw();
    drawQuestions(task.interactions);
    onTask(task, log.steps.at(-1)?.data);
  }

  function onError(error) {
    if (error.status === 404) onGone();
    else if (error.status) fill(problem, errorBox(error));
  }

  function onEvents(events) {
    for (const event of events) log.add(event);
    if (events.some(({ type }) => CHANGES_TASK.test(type))) reloadTask();
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      draw();
    }, DRAW_MS);
  }

  function onConnection(isUp, error) {
    if (isUp && !connection.hidden) reloadTask();
    if (error?.status === 404) onGone();
    connection.hidden = isUp;
  }

  const element = h("div.timeline.stack", steps, questions, problem, connection);
  const { reload: reloadTask } = poll(60_000, signal, loadTask, onError);
  const reconnect = follow(taskId, signal, onEvents, onConnection);
  addEventListener("decided", reloadTask, { signal });
  addEventListener("decided", reconnect, { signal });
  return {
    element,
    refresh() {
      reloadTask();
      reconnect();
    },
  };
}

/** A reader near the end stays as near as more arrives. Going to the very end would move a button in mid-click. */
function keepingEnd(change) {
  const page = document.documentElement;
  const [top, height] = [scrollY, page.scrollHeight];
  change();
  const growth = page.scrollHeight - height;
  if (growth > 0 && top > 0 && top + innerHeight >= height - 40) scrollTo(0, top + growth);
}
