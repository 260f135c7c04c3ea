// Holds one stock client. Each line of input is an expression to run on it, and each line of output is its state.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [kind, entry] = process.argv.slice(2);
const library = await import(pathToFileURL(entry));
let bodies = [];

function recordingFetch(url, options) {
  if (options.body) bodies.push(JSON.parse(options.body));
  return fetch(url, options);
}

function aiSdk() {
  const toolCalls = [];
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  const transport = new library.DefaultChatTransport({ fetch: recordingFetch });
  const chat = new (class extends library.AbstractChat {})({
    id: "chat",
    state,
    transport,
    onToolCall: ({ toolCall }) => void toolCalls.push(toolCall),
    sendAutomaticallyWhen: (options) =>
      library.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
      library.lastAssistantMessageIsCompleteWithToolCalls(options),
  });
  return {
    client: chat,
    connect: (url) => (transport.api = `${url}/ai-sdk/chat`),
    // The requests that it makes by itself are not awaited by the call that leads to them.
    async settle() {
      do await new Promise((resolve) => setTimeout(resolve, 20));
      while (["submitted", "streaming"].includes(chat.status));
    },
    report: () => ({ messages: chat.messages, error: chat.error?.message ?? null, toolCalls }),
  };
}

function agUi() {
  const agent = new library.HttpAgent({ url: "", threadId: "chat", fetch: recordingFetch });
  let events = [];
  agent.subscribe({
    onRunInitialized: () => void (events = []),
    onEvent: ({ event }) => void events.push(event),
  });
  return {
    client: agent,
    connect: (url) => (agent.url = `${url}/ag-ui`),
    settle() {},
    report: () => ({ messages: agent.messages, interrupts: agent.pendingInterrupts, events }),
  };
}

const driver = { aiSdk, agUi }[kind]();
for await (const line of createInterface({ input: process.stdin })) {
  const { url, code, given, settle } = JSON.parse(line);
  let thrown = null;
  bodies = [];
  driver.connect(url);
  try {
    await new Function("client", "given", `return ${code}`)(driver.client, given);
    if (settle) await driver.settle();
  } catch (error) {
    thrown = error.message;
  }
  console.log(JSON.stringify({ ...driver.report(), bodies, thrown }));
}
