// A task's events, folded into steps and calls. It knows nothing of the page.

const CONTINUES_BATCH = ["resume", "cancel"];
const ANSWERS = { approve: "approved", deny: "denied", submit: "answered", expire: "expired", withdraw: "withdrawn" };

/** An answer, in the words that fit its question. */
export function verdictOf(asked, { action, answered_by, reason, values, arguments: edits }, time) {
  const words =
    asked.schema || asked.kind === "client" ? { deny: "declined" } : asked.number ? { approve: "yes", deny: "no" } : {};
  return { status: words[action] ?? ANSWERS[action] ?? action, by: answered_by, time, reason, values, edits };
}

export const resolutionOf = ({ status, resolved_by, reason }, time) => ({
  status: `resolved as ${status}`,
  by: resolved_by,
  time,
  reason,
});

export class Log {
  steps = [];
  /** By interaction id. */
  verdicts = new Map();
  #stepsById = new Map();
  #batches = new Map();
  #waits = new Map();
  #earlySteering = [];

  add(event) {
    const { type, step_id, time, data } = event;
    const at = milliseconds(time);
    if (type === "step.started") this.#begin(event, at);
    const step = this.#stepsById.get(step_id) ?? this.steps.at(-1);
    if (type === "task.steered") (step?.steering ?? this.#earlySteering).push(data.input);
    if (!step) return;
    step.version += 1;
    if (data.batch !== undefined && type !== "call.resolved") this.#batches.set(data.batch, step.batch);
    switch (type) {
      case "step.finished":
        return Object.assign(step, { data, end: at });
      case "call.started": {
        const call = callOf(step, data.id, at);
        // A call that is entered again says its lines again, and one that is tried again says new ones.
        if (!data.attempt || data.attempt === call.attempt) call.lines = [];
        // A call that is queued behind a waiting one is on the log before its turn has come.
        if (!call.starts && !call.notes.length) call.start = at;
        return Object.assign(call, data, { status: "running", end: undefined, starts: call.starts + 1 });
      }
      case "call.finished": {
        const call = callOf(step, data.id, at);
        // An undo finishes a call a second time, and is no part of how long it took.
        return Object.assign(call, data, { end: call.status === "succeeded" ? call.end : at });
      }
      case "call.retrying":
        return callOf(step, data.id, at).notes.push({ retry: data });
      case "call.resolved": {
        const call = touched((this.#batches.get(data.batch) ?? step.batch).get(data.id) ?? callOf(step, data.id, at));
        call.notes.push({ verdict: resolutionOf(data, time) });
        return Object.assign(call, {
          status: data.status,
          result: data.result,
          error: data.error,
          undo_error: undefined,
        });
      }
      case "call.progress":
        return (callOf(step, data.id, at).progress = data);
      case "call.output":
        return callOf(step, data.id, at).lines.push({ level: "output", message: JSON.stringify(data.output) });
      case "log":
        return callOf(step, data.call_id, at).lines.push(data);
      case "reply.delta":
        return step.replies.set(
          data.reply_id,
          (data.replace ? "" : (step.replies.get(data.reply_id) ?? "")) + data.text,
        );
      case "interaction.requested":
        Object.assign(callOf(step, data.call_id, at), { name: data.name, arguments: data.arguments });
        return this.#open(step, data.interaction_id, { asked: data }, at);
      case "wait.started":
        return this.#open(step, data.wait_id, { wait: data }, at);
      case "interaction.submitted":
        return this.#close(data.interaction_id, (note) =>
          this.verdicts.set(data.interaction_id, (note.verdict = verdictOf(note.asked, data, time))),
        );
      case "wait.ended":
        return this.#close(data.wait_id, (note) => (note.ending = { ...data, time }));
    }
  }

  /** A batch may go on over several steps. It has the latest entry of each of its calls, by id. */
  #begin({ task_id, step_id, data }, start) {
    const last = this.steps.findLast((step) => step.calls.size);
    const batch = CONTINUES_BATCH.includes(data.name) && last ? last.batch : new Map();
    const steering = this.#earlySteering.splice(0);
    this.steps.push({
      number: this.steps.length + 1,
      taskId: task_id,
      data,
      start,
      version: 0,
      batch,
      calls: new Map(),
      replies: new Map(),
      steering,
    });
    this.#stepsById.set(step_id, this.steps.at(-1));
  }

  #open(step, id, note, at) {
    const wait = note.asked ?? note.wait;
    const call = callOf(step, wait.call_id, at);
    // A pause between tries is told by its call.retrying.
    if (wait.kind !== "retry") call.notes.push(note);
    if (wait.is_awaited !== false) call.status = "waiting";
    this.#waits.set(id, { note, batch: step.batch, callId: call.id });
  }

  #close(id, change) {
    const { note, batch, callId } = this.#waits.get(id) ?? {};
    if (!note) return;
    change(note);
    const call = touched(batch.get(callId));
    if (!call.end) call.status = "running";
  }
}

/** A step's calls with each child under its parent, as [call, depth]. */
export function tree(step) {
  const children = Map.groupBy(step.calls.values(), (call) => (step.calls.has(call.parent_id) ? call.parent_id : null));
  const rows = [];
  (function visit(parentId, depth) {
    for (const call of children.get(parentId) ?? []) {
      rows.push([call, depth]);
      visit(call.id, depth + 1);
    }
  })(null, 0);
  return rows;
}

/**
 * Ids repeat across batches, and a call that is refused never starts: so any of its events may be a call's first.
 * Its notes, which tell of its tries, waits and decisions, move along with it to each step that works on it.
 */
function callOf(step, id, at) {
  if (!step.calls.has(id)) {
    const earlier = step.batch.get(id);
    const { name = "", arguments: given, parent_id, notes = [] } = earlier ?? {};
    if (earlier) Object.assign(touched(earlier), { notes: [], isContinued: true });
    step.calls.set(id, {
      id,
      step,
      name,
      arguments: given,
      parent_id,
      notes,
      status: "running",
      start: at,
      starts: 0,
      lines: [],
      version: 0,
    });
    step.batch.set(id, step.calls.get(id));
  }
  return touched(step.calls.get(id));
}

function touched(call) {
  call.version += 1;
  call.step.version += 1;
  return call;
}

/** Date.parse drops the microseconds, and many calls take less than a millisecond. */
function milliseconds(time) {
  const fraction = time.match(/\.\d+/)?.[0] ?? "";
  return Date.parse(time.replace(fraction, "")) + Number(fraction) * 1000;
}
