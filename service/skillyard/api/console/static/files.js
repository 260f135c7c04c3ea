// The files of a task or a skill folder. None is ever given a URL that a browser would open as a page of this origin.
import { guarded } from "./actions.js";
import { send } from "./api.js";
import { button, fill, h, moreButton } from "./dom.js";
import { size } from "./format.js";
import { getArtifact } from "./requests.js";

const ROWS = 50;
const IMAGE_BYTES = 10 * 1024 * 1024;
const TEXT_BYTES = 100 * 1024;
const IMAGES = new Map(
  Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" }),
);

const pathOf = ({ relative_path, file_name }) => (relative_path ? `${relative_path}/${file_name}` : file_name);

/** A task's artifacts as files, newest first. */
export function artifactFiles({ task_id, artifacts }) {
  const newest = new Map(artifacts.map((artifact) => [pathOf(artifact), artifact]));
  return artifacts.toReversed().map((artifact) => {
    const path = pathOf(artifact);
    const notes = [
      size(artifact.size),
      !artifact.agent_created && "uploaded",
      newest.get(path) !== artifact && "earlier version",
    ];
    return {
      key: artifact.artifact_id,
      path,
      facts: notes.filter(Boolean).join(" · "),
      request: getArtifact(task_id, artifact.artifact_id),
    };
  });
}

/** `draw` takes files as {key, path, facts, request}. */
export function fileList() {
  const list = h("div.list");
  const element = h("section.stack", { hidden: true }, h("h2", "Files"), list);
  const more = moreButton(list, showMore);
  const rows = new Map();
  let shown = ROWS;
  let files;

  function showMore() {
    shown *= 3;
    draw(files);
  }

  function draw(latest) {
    files = latest;
    const drawRow = (file) => {
      if (!rows.has(file.key)) rows.set(file.key, fileRow(file));
      return rows.get(file.key)(file.facts);
    };
    element.hidden = !files.length;
    more.textContent = `Show more files (${files.length - shown})`;
    fill(list, files.slice(0, shown).map(drawRow), files.length > shown && more);
  }

  return { element, draw };
}

export async function download(request, name) {
  const href = URL.createObjectURL(
    new Blob([await (await send(request)).blob()], { type: "application/octet-stream" }),
  );
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function fileRow({ path, request }) {
  const { guard, outcome } = guarded();
  const facts = h("span.facts");
  const preview = h("div.preview");

  async function togglePreview() {
    fill(preview, !preview.firstChild && (await previewOf(path, await send(request))));
    toggle.ariaExpanded = String(Boolean(preview.firstChild));
  }

  const toggle = button("Preview", guard(togglePreview), "quiet");
  const save = button(
    "Download",
    guard(() => download(request, path.split("/").pop())),
    "quiet",
  );
  const element = h("div.file.stack", h("div.file-row", h("code", path), facts, toggle, save), outcome, preview);
  return (text) => {
    facts.textContent = text;
    return element;
  };
}

/** An image of a call's result. It is fetched once it scrolls into view. */
export function imageView(taskId, { artifact_id, path, media_type }) {
  const element = h("span.picture", { title: path });
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const shown = send(getArtifact(taskId, artifact_id)).then((response) => imageOf(response, media_type, path));
    fill(element, await shown.catch(() => note(`${path} could not be fetched.`)));
  });
  observer.observe(element);
  return element;
}

/** An <img> runs no script. Opened in a tab, a data: URL has no origin, where a blob: URL would have this one. */
async function imageOf(response, type, alt) {
  const src = await dataUrl(new Blob([await response.blob()], { type }));
  const image = h("img", { src, alt, onerror: () => image.replaceWith(note("This image cannot be read.")) });
  return image;
}

async function previewOf(path, response) {
  const imageType = IMAGES.get(path.split(".").pop().toLowerCase());
  if (imageType && response.headers.get("content-length") <= IMAGE_BYTES)
    return imageOf(response, `image/${imageType}`, path);
  const bytes = await firstBytes(response, TEXT_BYTES);
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes);
  if (!text || text.includes("\0"))
    return note(text ? "This is not text. Download it to open it." : "The file is empty.");
  return [h("pre", text), bytes.length === TEXT_BYTES && note(`These are the first ${size(TEXT_BYTES)}.`)];
}

const note = (text) => h("p.muted", text);

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });
}

async function firstBytes(response, limit) {
  const reader = response.body.getReader();
  const pieces = [];
  for (let length = 0, piece; length < limit && !(piece = await reader.read()).done; length += piece.value.length) {
    pieces.push(piece.value);
  }
  await reader.cancel();
  return new Uint8Array(await new Blob(pieces).slice(0, limit).arrayBuffer());
}
