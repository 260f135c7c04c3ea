import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const api = "http://localhost:8000/ai-sdk/chat";
const transport = new DefaultChatTransport({ api });
// The tab keeps the chat's id and what it has shown, so that a reload rejoins it.
const id = (sessionStorage.chatId ??= crypto.randomUUID());
const saved = JSON.parse(sessionStorage.messages ?? "[]");

function Chat() {
  const chat = useChat({
    id,
    transport,
    messages: saved,
    resume: true,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(state) || lastAssistantMessageIsCompleteWithToolCalls(state),
  });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";
  // A reload drops an attachment's bytes, and without them the message would count as a new one and run again.
  const isWhole = chat.messages.findLast(({ role }) => role === "user")?.parts.every(({ url }) => url !== "");
  useEffect(() => save(chat.messages), [chat.messages]);

  async function send(form) {
    const file = form.get("file");
    const picked = new DataTransfer();
    if (file.name) picked.items.add(file);
    chat.sendMessage({ text: form.get("text"), files: picked.files });
  }

  return (
    <>
      <h1>Chat with Skillyard</h1>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} chat={chat} />
          ))}
        </article>
      ))}
      {chat.error && (
        <p role="alert">
          {chat.error.message} {isWhole && <button onClick={() => chat.regenerate()}>Try again</button>}
        </p>
      )}
      <form action={send}>
        <input name="text" aria-label="Message" placeholder="Refund order 7" autoComplete="off" required autoFocus />
        <input name="file" aria-label="File" type="file" />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={() => fetch(`${api}/${id}/stop`, { method: "POST" })}>
          Stop
        </button>
      </form>
    </>
  );
}

function Part({ part, chat }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "file") {
    const path = part.providerMetadata?.skillyard?.path;
    return <p>{path ? <a href={part.url}>{path}</a> : part.filename}</p>;
  }
  if (!isToolUIPart(part)) return null;
  if (part.type === "tool-question") return <Question part={part} chat={chat} />;
  return (
    <section>
      <b>{getToolName(part)}</b> <code>{JSON.stringify(part.input)}</code>
      {part.state === "approval-requested" && <Approval id={part.approval.id} chat={chat} />}
      {part.state === "output-available" && <pre>{JSON.stringify(part.output)}</pre>}
      {part.state === "output-denied" && <p>Denied.</p>}
      {part.state === "output-error" && <p role="alert">{part.errorText}</p>}
    </section>
  );
}

function Approval({ id, chat }) {
  const [reason, setReason] = useState("");
  const answer = (approved) => () => chat.addToolApprovalResponse({ id, approved, reason: reason || undefined });
  return (
    <form onSubmit={(event) => event.preventDefault()}>
      <input aria-label="Reason" placeholder="Reason (optional)" onChange={(event) => setReason(event.target.value)} />
      <button type="button" onClick={answer(true)}>Approve</button>
      <button type="button" onClick={answer(false)}>Deny</button>
    </form>
  );
}

// A choice gets buttons. Any other question can be answered with the next message.
function Question({ part, chat }) {
  const choices = part.state === "input-available" ? (part.input.schema.enum ?? []) : [];
  const choose = (output) => () => chat.addToolOutput({ tool: "question", toolCallId: part.toolCallId, output });
  return (
    <section>
      <p>{part.input.title}</p>
      {choices.map((choice) => (
        <button key={choice} onClick={choose(choice)}>{String(choice)}</button>
      ))}
    </section>
  );
}

// An attachment's bytes would soon fill the tab's storage.
function save(messages) {
  const withoutBytes = (key, value) => (key === "url" && String(value).startsWith("data:") ? "" : value);
  sessionStorage.messages = JSON.stringify(messages, withoutBytes);
}

createRoot(document.querySelector("main")).render(<Chat />);
