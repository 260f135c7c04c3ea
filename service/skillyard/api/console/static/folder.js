// One skill folder: its instructions and its files.
import { json } from "./api.js";
import { errorBox, fill, folded, h, redrawn } from "./dom.js";
import { fileList } from "./files.js";
import { jsonView } from "./json.js";
import { markdownView } from "./markdown.js";
import { staleWarning } from "./problems.js";
import { getFolder, getFolderFile, listSkills } from "./requests.js";
import { poll } from "./timing.js";

export async function folderView({ name, signal }) {
  const about = h("div.stack");
  const problem = h("div");
  const files = fileList();
  const warning = staleWarning();
  const drawAbout = redrawn(about, ({ description, source, metadata, instructions }) => [
    h("p.prose", description),
    h("p.facts", source),
    Object.keys(metadata).length > 0 && folded("Metadata", () => jsonView(metadata)),
    h("h2", "Instructions"),
    h("div.card", instructions.trim() ? markdownView(instructions.trim()) : h("p.muted", "There are none.")),
  ]);

  async function load() {
    const [{ files: paths, ...folder }, { problems }] = await Promise.all(
      [getFolder(name), listSkills({ limit: 1 })].map((request) => json(request, signal)),
    );
    fill(problem);
    warning.draw(problems.filter(({ source }) => source.startsWith(`${folder.source}/`)));
    drawAbout(folder);
    files.draw(paths.map((path) => ({ key: path, path, request: getFolderFile(name, path) })));
  }

  await poll(5000, signal, load, (error) => fill(problem, errorBox(error))).loaded;
  return h("div.stack.narrow", h("h1", h("code", name)), problem, warning.element, about, files.element);
}
