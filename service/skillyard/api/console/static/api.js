// Talking to the service. A request is plain data, {method, path, body, file, accept, prefer, key, patience}, so it can
// also be shown as curl.
import { drafts } from "./drafts.js";
import { parse } from "./json.js";
import { getSkill } from "./requests.js";

const KEPT_REQUESTS = 30;
const PATIENCE_MS = 30_000;

/** The latest requests, newest first. */
export const sent = [];
addEventListener("signedout", () => (sent.length = 0));

/** Kept for this tab only. */
export const apiKey = {
  get: () => sessionStorage.getItem("skillyard.key"),
  set: (key) => sessionStorage.setItem("skillyard.key", key),
  forget: () => sessionStorage.removeItem("skillyard.key"),
};

/** The service's one error shape. `status` is 0 when no answer came. After a break, the request may have been acted on. */
export class ApiError extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code, isBreak: status === 0 || status >= 500 });
  }
}

/** Paths are relative to the page, so that the console works under a path prefix. */
export const url = (path) => new URL(path, document.baseURI).href;

/** `limit` is a signal that ends the request as a broken connection would. */
export async function send(request, signal, limit) {
  const { method = "GET", path, body, file, accept = "application/json", prefer, key } = request;
  const [headers, secret] = [{ Accept: accept }, apiKey.get()];
  if (secret) headers.Authorization = `Bearer ${secret}`;
  if (key) headers["Idempotency-Key"] = key;
  if (prefer) headers.Prefer = prefer;
  if (body) headers["Content-Type"] = "application/json";
  remember(request);
  const options = { method, headers, cache: "no-store", body: file ? upload(file) : JSON.stringify(body) };
  options.signal = AbortSignal.any([signal, limit].filter(Boolean));
  const response = await fetch(url(path), options).catch((error) => unreachable(request, error, signal));
  // What was asked under one key must not reach whoever has signed in since.
  if (secret !== apiKey.get()) throw new DOMException("The key has changed.", "AbortError");
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const refusal = await response.json().catch(() => null);
  if (refusal?.code === "rate_limited") dispatchEvent(new Event("ratelimited"));
  throw new ApiError(
    response.status,
    refusal?.message ? refusal : { message: `The answer was HTTP ${response.status}.` },
  );
}

export async function json(request, signal) {
  const response = await send(request, signal, !request.file && AbortSignal.timeout(request.patience ?? PATIENCE_MS));
  return parse((await response.text().catch((error) => unreachable(request, error, signal))) || "null");
}

/** A skill's "parameters" or "returns". One that cannot be read, as an internal skill's cannot, allows any JSON. */
export const schemaOf = (name, which) =>
  json(getSkill(name)).then(
    (skill) => skill[which] ?? {},
    () => ({}),
  );

/**
 * Gives one Idempotency-Key for as long as the same thing is tried again. Call `done` once it has worked. With a
 * `name`, the attempt lasts as long as the draft that it sends.
 */
export function attempts(name) {
  let current = name && drafts.get(name);
  const note = (facts) => {
    Object.assign(current, facts);
    if (name) drafts.set(name, current);
  };
  return {
    of(...subject) {
      const text = JSON.stringify(subject);
      if (current?.text !== text) current = { text };
      // crypto.randomUUID is missing on plain HTTP.
      if (!current.key) note({ key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
      return current;
    },
    note,
    done() {
      current = undefined;
      if (name) drafts.delete(name);
    },
  };
}

function upload(file) {
  const form = new FormData();
  // The service percent-decodes names, as Agent Protocol's clients expect.
  form.append("file", file, encodeURIComponent(file.name));
  return form;
}

function unreachable({ method, key }, error, signal) {
  if (signal?.aborted) throw error;
  const advice = key ? "Sending it again unchanged runs nothing twice." : "Look before you send it again.";
  const message = method
    ? `The service did not answer, so this may or may not have gone through. ${advice}`
    : "The service did not answer. Check that it is running.";
  throw new ApiError(0, { message });
}

function remember(request) {
  const isRepeat = (other) => !other.method && !request.method && other.path === request.path;
  if (!sent.some(isRepeat)) sent.unshift(request);
  sent.length = Math.min(sent.length, KEPT_REQUESTS);
}
