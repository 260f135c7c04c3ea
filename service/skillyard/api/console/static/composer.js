// Saying more to a task: steering while it works, and a new step when it does not.
import { guarded, submitButton } from "./actions.js";
import { attempts, json } from "./api.js";
import { curlButton } from "./curl.js";
import { h } from "./dom.js";
import { drafts, kept } from "./drafts.js";
import { runTask, steerTask, takeStep } from "./requests.js";
import { begin } from "./stream.js";

export function composer(taskId, onSent) {
  const draft = `${taskId}:message`;
  const text = kept(draft, h("textarea.grow", { rows: 1, required: true, "aria-label": "Message" }));
  const submit = submitButton("");
  const { guard, outcome } = guarded();
  const tries = attempts(`${draft}:attempt`);
  let task;

  // A step's text would answer a waiting task's question, so a waiting task is steered too.
  const isBusy = () => task.status === "running" || task.status === "waiting";
  const requests = () => (isBusy() ? steerTask(taskId, text.value) : [takeStep(taskId, text.value), runTask(taskId)]);

  async function send() {
    const input = text.value;
    const attempt = tries.of(input);
    // A step whose reply was lost may be why the task is busy, and its text must not be said again as steering.
    if (isBusy() && !attempt.stepped) {
      await json({ ...steerTask(taskId, input), key: attempt.key });
    } else {
      if (["", "y", task.input.trim()].includes(input.trim())) {
        throw new Error('The service reads "y", and the task\'s own text, as "continue". Put it in other words.');
      }
      tries.note({ stepped: true });
      await begin({ ...takeStep(taskId, input), key: attempt.key });
      await json({ ...runTask(taskId), key: attempt.key });
    }
    tries.done();
    if (text.value === input) {
      text.value = "";
      drafts.delete(draft);
    }
    onSent();
  }

  const element = h(
    "form.stack.composer",
    { onsubmit: guard(send) },
    h("div.row", text, submit, curlButton(requests)),
    outcome,
  );
  return {
    element,
    draw(latest) {
      task = latest;
      // Text that was typed before a cancel can still be copied out.
      element.hidden = task.status === "cancelled" && !text.value;
      submit.textContent = isBusy() ? "Steer" : "Send";
      text.placeholder = isBusy() ? "Steer the model's next turn" : "Give the model more to do";
    },
  };
}
