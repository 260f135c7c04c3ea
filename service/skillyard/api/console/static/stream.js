// Following a task's events. Unlike EventSource, fetch can send the key, and shows refusals and heartbeats.
import { send } from "./api.js";
import { parse } from "./json.js";
import { taskEvents } from "./requests.js";
import { rest } from "./timing.js";

const SILENCE_MS = 45_000;
const FINISHED_MS = 3000;
const LONGEST_RETRY_MS = 8000;

/** The events in each piece of an SSE response as it arrives: none for a heartbeat. An event's data is one line. */
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  try {
    for (let piece; !(piece = await reader.read()).done;) {
      const lines = (partial + piece.value).split("\n");
      partial = lines.pop();
      yield lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice("data:".length)));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Start a step, and resolve with its task's id as soon as it is stored. Leaving the stream stops nothing. */
export async function begin(request) {
  for await (const [first] of eventsOf(await send({ ...request, accept: "text/event-stream" }))) {
    if (first) return first.task_id;
  }
  throw new Error("The connection closed before the step began. Trying again runs nothing twice.");
}

/** Hand over each event once and in order, whatever happens to the connection. The function returned looks again now. */
export function follow(taskId, signal, onEvents, onConnection) {
  let isWanted = false;
  let after = 0;
  let failures = 0;

  async function read(connection) {
    let silence;
    const heard = () => {
      clearTimeout(silence);
      silence = setTimeout(() => connection.abort(), SILENCE_MS);
    };
    try {
      heard();
      const response = await send(taskEvents(taskId, after), AbortSignal.any([signal, connection.signal]));
      failures = 0;
      onConnection(true);
      if (response.status === 204) return;
      for await (const events of eventsOf(response)) {
        heard();
        after = events.at(-1)?.id ?? after;
        if (events.length) onEvents(events);
      }
    } finally {
      clearTimeout(silence);
    }
  }

  (async () => {
    while (!signal.aborted) {
      const connection = new AbortController();
      // A browser has six connections for each host, so a hidden tab gives its own back.
      document.addEventListener("visibilitychange", () => connection.abort(), { signal: connection.signal });
      isWanted = false;
      try {
        if (!document.hidden) await read(connection);
      } catch (error) {
        failures += 1;
        if (!connection.signal.aborted && !signal.aborted) onConnection(false, error);
      }
      connection.abort();
      // A finished task's stream ends, but anyone may reopen the task.
      await rest(failures ? Math.min(250 * 2 ** failures, LONGEST_RETRY_MS) : FINISHED_MS, signal, () => isWanted);
    }
  })();
  return () => (isWanted = true);
}
