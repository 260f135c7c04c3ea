// Every request that the console makes.

const EVENTS = "text/event-stream";
const part = encodeURIComponent;
const ours = (taskId) => `v1/tasks/${part(taskId)}`;
const protocol = (taskId) => `ap/v1/agent/tasks/${part(taskId)}`;
const get = (path, parameters = {}) => ({ path: withQuery(path, parameters) });
const post = (path, body) => ({ method: "POST", path, body });

/** Blank parameters are left out. */
export function withQuery(path, parameters) {
  const given = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return given.size ? `${path}?${given}` : path;
}

export const listTasks = (parameters) => get("v1/tasks", parameters);
export const getTask = (taskId) => get(ours(taskId));
export const taskEvents = (taskId, after) => ({ ...get(`${ours(taskId)}/events`, { after }), accept: EVENTS });
export const eventPage = (taskId, after) => get(`${ours(taskId)}/events`, { after, limit: 10_000 });
export const createTask = (input) => post("ap/v1/agent/tasks", { input });
export const takeStep = (taskId, input) => ({ ...post(`${protocol(taskId)}/steps`, { input }), accept: EVENTS });
export const runTask = (taskId) => post(`${ours(taskId)}/run`);
export const cancelTask = (taskId) => post(`${ours(taskId)}/cancel`);
export const steerTask = (taskId, input) => post(`${ours(taskId)}/steer`, { input });
export const forkTask = (taskId, step_id) => post(`${ours(taskId)}/fork`, { step_id });
export const exportTask = (taskId) => get(`${ours(taskId)}/export`);
export const deleteTask = (taskId) => ({ method: "DELETE", path: ours(taskId) });
export const uploadFile = (taskId, file) => ({ ...post(`${protocol(taskId)}/artifacts`), file });
export const getArtifact = (taskId, artifactId) => get(`${protocol(taskId)}/artifacts/${part(artifactId)}`);

export const getInbox = () => get("v1/inbox");
export const answer = (taskId, id, body) => ({
  ...post(`${ours(taskId)}/interactions/${part(id)}`, body),
  prefer: "respond-async",
});
// With `resume` the reply waits for the calls that follow. The record tells sooner that the call was resolved.
export const resolveCall = (taskId, body) => ({
  ...post(`${ours(taskId)}/resolve`, body),
  patience: body.resume ? 2000 : undefined,
});

export const listCalls = (parameters) => get("v1/calls", parameters);
export const runCalls = (batch) => post("v1/calls", batch);
export const getOverview = (hours) => get("v1/overview", { hours });

export const listSkills = (parameters) => get("v1/skills", parameters);
export const getSkill = (name) => get(`v1/skills/${part(name)}`);
export const getFolder = (name) => get(`v1/folders/${part(name)}`);
export const getFolderFile = (name, path) => get(`v1/folders/${part(name)}/file`, { path });

export const listTriggers = () => get("v1/triggers");
export const createTrigger = (body) => post("v1/triggers", body);
export const deleteTrigger = (id) => ({ method: "DELETE", path: `v1/triggers/${part(id)}` });

export const readReply = (model_output) => post("v1/replies/read", { model_output });
export const readMarkdown = (texts) => post("v1/markdown", { texts });
