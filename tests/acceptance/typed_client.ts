// Each @ts-expect-error is itself an error unless the types refuse the line after it.
import createClient from "openapi-fetch";
import type { components, paths } from "./skillyard.js";

type Schemas = components["schemas"];

export async function main(baseUrl: string): Promise<string[]> {
  const client = createClient<paths>({ baseUrl });
  const { data, error } = await client.POST("/v1/calls", { body: { calls: [{ name: "echo", arguments: { n: 1 } }] } });
  if (error) throw new Error(error.message);
  const step: Schemas["Step"] = data;
  const seen: string[] = step.additional_output?.results.map((entry) => entry.status) ?? [];

  const path = { task_id: step.task_id };
  const page = await client.GET("/v1/tasks/{task_id}/events", { params: { path, query: { after: 1 } } });
  for (const event of page.data?.events ?? []) {
    if (event.type === "call.started") seen.push(JSON.stringify(event.data.arguments));
    if (event.type === "task.finished") seen.push(event.data.status);
    // @ts-expect-error Only some events have a name.
    void event.data.name;
  }
  // @ts-expect-error A step has no such field.
  void data.results;
  // @ts-expect-error A call needs a name.
  await client.POST("/v1/calls", { body: { calls: [{ id: "a" }] } });
  // @ts-expect-error There is no such status.
  await client.GET("/v1/tasks", { params: { query: { status: "done" } } });
  return seen;
}
